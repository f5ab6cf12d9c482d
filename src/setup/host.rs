//! Finding the intercom extension of an installed Atomic, and pi.

use std::fs;
use std::path::{Path, PathBuf};

use super::package::{Package, manifest};
use super::plugins;
use crate::error::{Code, Error};
use crate::os::environment::Environment;

const PACKAGE: &str = "@bastani/intercom";

/// Where a package manager keeps the host, seen from the directory of its command.
const FROM_BIN_DIR: [&str; 5] = [
    "node_modules/@bastani/atomic",
    "../@bastani/atomic",
    "../lib/node_modules/@bastani/atomic",
    "../install/global/node_modules/@bastani/atomic",
    "atomic-current",
];

/// A copy of the extension.
#[derive(Debug, Clone)]
pub struct Extension {
    /// The extension's directory, with symlinks resolved.
    pub dir: PathBuf,
    /// Whether it is a checkout's source, which the host loads in place of the built copy that was looked for.
    pub hides_built_copy: bool,
}

impl Extension {
    /// The extension in `dir`, or that of the host in `dir`. If the host loads another in its place, that one.
    pub fn at(dir: &Path) -> Option<Self> {
        let dir = dunce::canonicalize(dir).ok()?;
        let is_extension = |place: &PathBuf| {
            place.join("broker/client.ts").is_file() || manifest(place)["name"] == PACKAGE
        };
        // `dir` may be the host's package, its `dist` or the copy in there.
        let roots = ["", "dist", "dist/builtin/intercom"]
            .into_iter()
            .filter(|place| dir.ends_with(place))
            .filter_map(|place| dir.ancestors().nth(Path::new(place).iter().count()));
        let source = roots
            .filter(|root| root.join("src/main.ts").is_file())
            .map(|root| root.with_file_name("intercom"))
            .find(is_extension);
        let hides_built_copy = source.is_some();
        let places = ["", "builtin/intercom", "dist/builtin/intercom"].map(|place| dir.join(place));
        let found = source.or_else(|| places.into_iter().find(is_extension))?;
        Some(Self {
            dir: dunce::canonicalize(found).ok()?,
            hides_built_copy,
        })
    }

    /// The extension in `named`, or else that of the `atomic` which the user would run.
    pub fn find(
        named: Option<&Path>,
        env: &Environment,
        package: &Package,
    ) -> Result<Option<Self>, Error> {
        if let Some(dir) = named {
            let Some(extension) = Self::at(dir) else {
                return Err(Code::InvalidArgument.error(format!(
                    "{} is not the intercom extension: it has no broker/client.ts, and no package.json that names {PACKAGE}",
                    dir.display()
                )));
            };
            return Ok(Some(extension));
        }
        let overridden = ["ATOMIC_PACKAGE_DIR", "PI_PACKAGE_DIR"]
            .iter()
            .filter_map(|name| env.get(name));
        let bin_dirs = std::env::split_paths(env.get("PATH").unwrap_or_default());
        let commands = bin_dirs
            .flat_map(|dir| ["atomic", "atomic.exe", "atomic.cmd"].map(|name| dir.join(name)));
        let beside_us = package
            .root()
            .map(|root| root.with_file_name("@bastani").join("atomic"));
        let roots = overridden
            .map(PathBuf::from)
            .chain(commands.flat_map(|command| roots_of(&command)));
        Ok(roots.chain(beside_us).find_map(|root| Self::at(&root)))
    }

    /// The extension's version, which is also the host's.
    pub fn version(&self) -> Option<String> {
        manifest(&self.dir)["version"].as_str().map(String::from)
    }

    /// What people call the host.
    pub fn title(&self) -> String {
        match self.version() {
            Some(version) => format!("Atomic {version}"),
            None => "Atomic".into(),
        }
    }

    /// The built file that the host loads, if it does not load the `.ts` modules one by one.
    pub fn bundle(&self) -> Option<String> {
        let manifest = manifest(&self.dir);
        let listed = ["atomic", "pi"]
            .iter()
            .find_map(|host| manifest[host]["extensions"].as_array());
        let entries = listed.map_or(std::slice::from_ref(&manifest["main"]), Vec::as_slice);
        let mut files = entries.iter().filter_map(|entry| entry.as_str());
        let bundle = files.find(|file| file.ends_with("js"))?;
        Some(bundle.trim_start_matches("./").into())
    }

    /// Whether the extension lacks the event on which the companion has it connect.
    pub fn ignores_companion(&self) -> bool {
        fs::read_to_string(self.dir.join("index.ts"))
            .is_ok_and(|source| !source.contains("subagent:supervisor-authorization"))
    }

    /// Whether the extension accepts the start of an id as a target. Its source tells, as development builds have no
    /// version.
    pub fn has_id_prefixes(&self) -> bool {
        match fs::read_to_string(self.dir.join("session-target.ts")) {
            Ok(source) => source.contains("ambiguous_prefix"),
            Err(_) => true,
        }
    }
}

/// Whether the user has pi: both its command and its agent directory.
pub fn has_pi(env: &Environment) -> bool {
    plugins::is_on_path("pi", env) && env.pi_agent_dir().is_dir()
}

/// Where the host may be whose command this is: a binary, a symlink to one or to `dist/cli.js`, or a shim.
fn roots_of(command: &Path) -> Vec<PathBuf> {
    let Ok(mut real) = fs::canonicalize(command) else {
        return Vec::new();
    };
    let Some(bin_dir) = command.parent() else {
        return Vec::new();
    };
    real.pop();
    // A checkout's command is in its `src`.
    if real.ends_with("src") {
        real.pop();
    }
    let mut roots = vec![real];
    roots.extend(FROM_BIN_DIR.iter().map(|place| bin_dir.join(place)));
    if let Ok(pnpm_layouts) = fs::read_dir(bin_dir.join("global")) {
        for layout in pnpm_layouts.flatten() {
            roots.push(layout.path().join(FROM_BIN_DIR[0]));
        }
    }
    roots
}
