//! From paths as people and models write them to those of a claim, so that two spellings of one file are one path.

use std::path::{Component, Path, PathBuf};

use super::environment::Environment;
use crate::address::glob::{MAX_PATHS, check_count};
use crate::error::{Code, Error};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// A claim's paths. A directory stands for all that is in it, and `{a,b}` for both.
pub fn of_claim(typed: &[String], cwd: &Path, env: &Environment) -> Result<Vec<String>, Error> {
    check_count(typed.len())?;
    let mut paths = Vec::new();
    for text in typed {
        let text = text.trim();
        if text.is_empty() || text.contains('\0') {
            return Err(Code::InvalidArgument.error(format!("{text:?} is no path")));
        }
        for one in expand_braces(text)? {
            let path = resolve(&one, cwd, env)?;
            let is_directory = path.is_dir() || one.ends_with(std::path::is_separator);
            paths.push(spell(&if is_directory { path.join("**") } else { path }));
        }
        check_count(paths.len())?;
    }
    paths.sort();
    paths.dedup();
    Ok(paths)
}

/// The paths of files that are about to be edited.
pub fn of_files(typed: &[String], cwd: &Path, env: &Environment) -> Result<Vec<String>, Error> {
    typed
        .iter()
        .map(|text| Ok(spell(&resolve(text, cwd, env)?)))
        .collect()
}

/// Makes a path absolute, and follows its links as far as it exists.
fn resolve(text: &str, cwd: &Path, env: &Environment) -> Result<PathBuf, Error> {
    let mut path = match Path::new(text).strip_prefix("~") {
        Ok(rest) => env.home().join(rest),
        Err(_) => cwd.join(text),
    };
    path = std::path::absolute(&path).map_err(Error::at("resolve", &path))?;
    for _ in 0..MAX_LINKS {
        let real = path.ancestors().find_map(|start| {
            Some((
                dunce::canonicalize(start).ok()?,
                path.strip_prefix(start).ok()?,
            ))
        });
        let Some((start, rest)) = real else { break };
        let mut rest = rest.components();
        let Some(next) = rest.next() else {
            return Ok(start);
        };
        // A link to a file that is yet to be written, or a way back out of a directory that is yet to be made.
        path = if let Ok(target) = start.join(next).read_link() {
            start.join(target).join(rest)
        } else if rest.clone().any(|part| part == Component::ParentDir) {
            path_clean::clean(start.join(next).join(rest))
        } else {
            return Ok(path_clean::clean(start.join(next).join(rest)));
        };
    }
    Err(Code::InvalidArgument.error(format!("The path {text:?} cannot be resolved")))
}

fn spell(path: &Path) -> String {
    path.to_string_lossy()
        .replace(std::path::MAIN_SEPARATOR, "/")
}

/// Braces without a comma between them are part of a name.
fn expand_braces(text: &str) -> Result<Vec<String>, Error> {
    let mut done = Vec::new();
    let mut open = vec![text.to_owned()];
    while let Some(text) = open.pop() {
        let group = text.rmatch_indices('{').find_map(|(start, _)| {
            let (choices, after) = text[start + 1..].split_once('}')?;
            choices
                .contains(',')
                .then(|| (&text[..start], choices, after))
        });
        match group {
            Some((before, choices, after)) => {
                let choices = choices.split(',').take(MAX_PATHS + 1);
                open.extend(choices.map(|choice| format!("{before}{choice}{after}")));
            }
            None => done.push(text),
        }
        check_count(done.len() + open.len())?;
    }
    Ok(done)
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn spellings_of_one_path_are_one_path() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap();
        std::fs::create_dir_all(root.join("src/deep")).unwrap();
        symlink("src", root.join("link")).unwrap();
        symlink("src/deep", root.join("far")).unwrap();
        symlink("src/new.rs", root.join("dangling")).unwrap();
        symlink("loop", root.join("loop")).unwrap();
        let env: Environment = [("HOME".as_ref(), root.as_os_str())].into_iter().collect();
        let claim = |typed: &str| {
            let paths = of_claim(&[typed.into()], &root, &env)?;
            Ok::<_, Error>(paths.join(" ").replace(root.to_str().unwrap(), ""))
        };
        for typed in [
            "src/new.rs",
            " ./src//new.rs\r",
            "link/new.rs",
            "far/../new.rs",
            "missing/../link/new.rs",
            "~/src/new.rs",
            "dangling",
        ] {
            assert_eq!(claim(typed).unwrap(), "/src/new.rs", "{typed}");
        }
        assert_eq!(claim("link").unwrap(), "/src/**");
        assert_eq!(claim("build/").unwrap(), "/build/**");
        assert_eq!(claim("link/*.{ts,js}").unwrap(), "/src/*.js /src/*.ts");
        assert_eq!(claim("{name}.md").unwrap(), "/{name}.md");
        assert_eq!(claim(" ").unwrap_err().code, Code::InvalidArgument);
        assert_eq!(claim("loop").unwrap_err().code, Code::InvalidArgument);
        assert_eq!(claim(&"{a,b}".repeat(40)).unwrap_err().code, Code::TooLarge);
    }
}
