//! What the extension's sources use of the modules that we replace, and of the broker.
//!
//! This reads text, and parses nothing. A use that it cannot follow counts as one that we lack, which costs only the
//! switch: the mirror reaches any host.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use super::is_generated;
use super::shims::{MODULES, Module};
use crate::error::Error;

/// The frames that the reference's client sends. A host's frame of another type is not one of ours, whatever its name.
const FRAMES: [&str; 7] = [
    "register",
    "unregister",
    "list",
    "authorize_supervisor",
    "send",
    "supervisor_send",
    "presence",
];

/// What the client has as an `EventEmitter`.
const EMITTER_METHODS: [&str; 15] = [
    "addListener",
    "emit",
    "eventNames",
    "getMaxListeners",
    "listenerCount",
    "listeners",
    "off",
    "on",
    "once",
    "prependListener",
    "prependOnceListener",
    "rawListeners",
    "removeAllListeners",
    "removeListener",
    "setMaxListeners",
];

macro_rules! patterns {
    ($($(#[$doc:meta])* $name:ident = $pattern:literal;)*) => {$(
        $(#[$doc])*
        static $name: LazyLock<Regex> = LazyLock::new(|| Regex::new($pattern).expect("the pattern is valid"));
    )*};
}

patterns! {
    /// A comment, or else a string, in which none starts.
    COMMENT = r#"("(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`[^`\n]*`)|//.*|/\*(?s:.*?)\*/"#;
    /// `import … from "…"` and `export … from "…"`.
    STATIC_IMPORT = r#"\b(?:import|export)\b\s*([\w$\s,*]*?(?:\{[^{}]*\})?)\s*from\s*["']([^"']+)["']"#;
    /// `import("…")` and `require("…")`, with the first letter of a type that is taken from it.
    DYNAMIC_IMPORT = r#"\b(?:import|require)\s*\(\s*["'`]([^"'`]+)["'`]\s*\)(\.[A-Z])?"#;
    /// A call such as `activeClient?.send(`.
    CLIENT_CALL = r"[cC]lient(?:\(\))?\s*[?!]?\.([\w$]+)(?:\?\.)?\(";
    /// The start of a line that declares a member of a class, with its modifiers.
    MEMBER = r"^((?:(?:public|private|protected|static|override|readonly|async|get|set)\s+)*)\*?([\w$]+)\s*[(<:=?!;]";
    /// The declaration of `ClientMessage`, up to the next line that is not indented.
    CLIENT_FRAMES = r"\btype ClientMessage\b.*(?:\n[ \t|].*|\n\r?)*";
    /// `type: "a"` or `type: "a" | "b"`.
    FRAME_TYPES = r#"\btype["']?:((?:\s*\|?\s*["']\w+["'])+)"#;
    WORD = r"[\w$]+";
}

/// The extension's code without its comments, by each file's path in the extension.
pub struct Sources(BTreeMap<PathBuf, String>);

impl Sources {
    /// Reads what the host may load from `dir`.
    pub fn read(dir: &Path) -> Result<Self, Error> {
        let mut files = BTreeMap::new();
        let mut dirs = vec![PathBuf::new()];
        while let Some(sub) = dirs.pop() {
            let place = dir.join(&sub);
            for entry in fs::read_dir(&place).map_err(Error::at("read", &place))? {
                let entry = entry.map_err(Error::at("read", &place))?;
                let name = entry.file_name().to_string_lossy().into_owned();
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    if !["node_modules", "test", ".git"].contains(&&*name) {
                        dirs.push(sub.join(name));
                    }
                } else if is_source(&name) {
                    let path = entry.path();
                    let bytes = fs::read(&path).map_err(Error::at("read", &path))?;
                    if !is_generated(&bytes) {
                        let text = String::from_utf8_lossy(&bytes);
                        files.insert(sub.join(name), COMMENT.replace_all(&text, "$1").into());
                    }
                }
            }
        }
        Ok(Self(files))
    }

    /// The type of a frame that the host's client sends and our broker does not know.
    pub fn unknown_frame(&self) -> Option<&str> {
        let declared = CLIENT_FRAMES.find(self.text("types.ts"));
        let places = [
            declared.map_or("", |found| found.as_str()),
            self.text("broker/client.ts"),
        ];
        places
            .into_iter()
            .flat_map(|text| FRAME_TYPES.captures_iter(text))
            .flat_map(|found| words(found.extract::<1>().1[0]))
            // The client passes this one of the broker's on, as an event.
            .find(|kind| !FRAMES.contains(kind) && *kind != "registered")
    }

    /// Why our modules cannot stand in for the host's, as a clause.
    pub fn unmet_need(&self) -> Option<String> {
        let mut imports_client = false;
        for (file, text) in self.staying() {
            for import in imports(file, text) {
                if let Some(problem) = import.problem() {
                    return Some(format!("its {} {problem}", file.display()));
                }
                imports_client |= import.module.path == "broker/client";
            }
        }
        if !imports_client {
            return Some("nothing in it imports broker/client.js".into());
        }
        MODULES.iter().find_map(|module| self.unmet_member(module))
    }

    /// A member of the module's class that another file uses, and ours lacks.
    fn unmet_member(&self, module: &Module) -> Option<String> {
        let (class, offered) = module.class?;
        let declared = public_members(self.text(&format!("{}.ts", module.path)), class);
        self.staying().find_map(|(file, text)| {
            let mut used: Vec<_> = words(text).filter(|word| declared.contains(word)).collect();
            if module.path == "broker/client" {
                let calls = CLIENT_CALL.captures_iter(text);
                used.extend(calls.map(|call| call.extract::<1>().1[0]));
                used.retain(|name| !EMITTER_METHODS.contains(name));
            }
            let name = used.iter().find(|name| !offered.contains(name))?;
            Some(format!(
                "its {} uses {class}'s {name}, which ours lacks",
                file.display()
            ))
        })
    }

    /// The files that the host still loads after the switch.
    fn staying(&self) -> impl Iterator<Item = (&Path, &str)> {
        self.0
            .iter()
            .map(|(file, text)| (&**file, &**text))
            .filter(|(file, _)| module_at(file).is_none())
    }

    fn text(&self, file: &str) -> &str {
        self.0.get(Path::new(file)).map_or("", |text| text)
    }
}

/// An import of values from one of the modules that we replace.
struct Import<'a> {
    module: &'static Module,
    specifier: &'a str,
    /// `None` if it takes the module as a whole.
    names: Option<Vec<&'a str>>,
}

impl Import<'_> {
    fn problem(&self) -> Option<String> {
        let specifier = self.specifier;
        if Path::new(specifier)
            .extension()
            .is_none_or(|kind| kind != "js")
        {
            return Some(format!("imports {specifier}, which ours cannot replace"));
        }
        let Some(names) = &self.names else {
            return Some(format!(
                "imports all of {specifier}, and may use what ours lacks"
            ));
        };
        let name = names.iter().find(|it| !self.module.exports.contains(it))?;
        Some(format!("imports {name} from {specifier}, which ours lacks"))
    }
}

fn imports<'a>(file: &Path, text: &'a str) -> Vec<Import<'a>> {
    let statements = STATIC_IMPORT.captures_iter(text).map(|found| {
        let [clause, specifier] = found.extract().1;
        (specifier, imported_names(clause))
    });
    let calls = DYNAMIC_IMPORT
        .captures_iter(text)
        .filter(|found| found.get(2).is_none())
        .filter_map(|found| Some((found.get(1)?.as_str(), None)));
    let dir = file.parent().unwrap_or(file);
    statements
        .chain(calls)
        .filter(|(specifier, names)| specifier.starts_with('.') && *names != Some(Vec::new()))
        .filter_map(|(specifier, names)| {
            Some(Import {
                module: module_at(&path_clean::clean(dir.join(specifier)))?,
                specifier,
                names,
            })
        })
        .collect()
}

/// The values that the words between `import` and `from` name, or `None` for `*`.
fn imported_names(clause: &str) -> Option<Vec<&str>> {
    if words(clause.split('{').next()?).next() == Some("type") {
        return Some(Vec::new());
    }
    if clause.contains('*') {
        return None;
    }
    let (default, list) = clause.split_once('{').unwrap_or((clause, ""));
    let listed = list
        .split(',')
        .filter_map(|item| words(item).next())
        .filter(|name| *name != "type");
    let default = words(default).next().map(|_| "default");
    Some(default.into_iter().chain(listed).collect())
}

/// The members are the lines of the class's body that are indented least.
fn public_members<'a>(text: &'a str, class: &str) -> Vec<&'a str> {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let body: Vec<_> = text
        .lines()
        .skip_while(|line| !line.contains(&format!("class {class} ")))
        .skip(1)
        .filter(|line| !line.trim().is_empty())
        .take_while(|line| indent(line) > 0)
        .collect();
    let least = body.iter().map(|line| indent(line)).min();
    body.into_iter()
        .filter(|line| Some(indent(line)) == least)
        .filter_map(|line| MEMBER.captures(line.trim_start()))
        .map(|found| found.extract().1)
        .filter(|[modifiers, name]| {
            !modifiers.contains("private")
                && !modifiers.contains("protected")
                && *name != "constructor"
        })
        .map(|[_, name]| name)
        .collect()
}

fn module_at(file: &Path) -> Option<&'static Module> {
    let stem = file.with_extension("");
    MODULES.iter().find(|module| stem == Path::new(module.path))
}

fn is_source(name: &str) -> bool {
    let kinds = ["ts", "tsx", "mts", "cts", "js", "mjs", "cjs"];
    name.rsplit_once('.').is_some_and(|(stem, kind)| {
        kinds.contains(&kind) && !stem.ends_with(".test") && !stem.ends_with(".d")
    })
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    WORD.find_iter(text).map(|word| word.as_str())
}
