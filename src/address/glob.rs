//! The paths of a claim, and whether two of them can name one file.

use super::spelling::composed;
use crate::error::{Code, Error};
use crate::wire::{KIB, LimitError};

/// The most paths in one claim or check.
pub const MAX_PATHS: usize = 1000;
const MAX_PATH_BYTES: usize = 4 * KIB;
/// The file systems of these platforms do not tell upper from lower case.
const IGNORES_CASE: bool = cfg!(any(windows, target_os = "macos"));

/// An absolute path, which may have `*`, `?` and `**` in it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Glob {
    /// The parts before the first wildcard, each with its `/` after it.
    fixed: String,
    /// The parts after those. A plain path has none.
    rest: Vec<Part>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Part {
    /// `**`: any number of parts.
    Any,
    Name(Vec<Letter>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Letter {
    /// `*`. A class in brackets is taken for this too, which claims no less than was meant.
    Any,
    /// `?`.
    One,
    Exactly(char),
}

impl Glob {
    /// A claim's paths.
    pub fn parse_all(paths: &[String]) -> Result<Vec<Self>, Error> {
        check_count(paths.len())?;
        paths.iter().map(|path| Self::parse(path)).collect()
    }

    fn parse(path: &str) -> Result<Self, Error> {
        let mut glob = Self::of_file(path)?;
        if let Some(wildcard) = glob.fixed.find(['*', '?']) {
            let start = glob.fixed[..wildcard].rfind('/').map_or(0, |it| it + 1);
            glob.rest = parts(&glob.fixed.split_off(start)).map(pattern).collect();
        }
        Ok(glob)
    }

    /// The path of one file, in which no character is special.
    pub fn of_file(path: &str) -> Result<Self, Error> {
        LimitError::check_size("Path", path.len(), MAX_PATH_BYTES)?;
        let is_absolute = path.starts_with('/') || path.get(1..3) == Some(":/");
        if !is_absolute || parts(path).any(|part| part == "." || part == "..") {
            let problem = format!("The path {path:?} must be absolute, without . and ..");
            return Err(Code::InvalidArgument.error(problem));
        }
        let mut fixed = String::from("/");
        for part in parts(&composed(path.into()).to_string()) {
            fixed.extend([part, "/"]);
        }
        if IGNORES_CASE {
            fixed = fixed.to_lowercase();
        }
        Ok(Self {
            fixed,
            rest: Vec::new(),
        })
    }

    /// Two globs overlap only if this of one starts with that of the other.
    pub fn fixed(&self) -> &str {
        &self.fixed
    }

    /// Whether some file is named by both. A plain path is taken for a directory if the other lies inside it.
    pub fn overlaps(&self, other: &Self) -> bool {
        if self.fixed.len() > other.fixed.len() {
            return other.overlaps(self);
        }
        let Some(inside) = other.fixed.strip_prefix(&self.fixed) else {
            return false;
        };
        if self.rest.is_empty() || (inside.is_empty() && other.rest.is_empty()) {
            return true;
        }
        let plain = |name: &str| Part::Name(name.chars().map(Letter::Exactly).collect());
        let theirs: Vec<_> = parts(inside).map(plain).chain(other.rest.clone()).collect();
        intersect(&self.rest, &theirs, &Part::Any, |ours, theirs| {
            let (Part::Name(ours), Part::Name(theirs)) = (ours, theirs) else {
                return true;
            };
            intersect(ours, theirs, &Letter::Any, |ours, theirs| {
                ours == theirs || *ours == Letter::One || *theirs == Letter::One
            })
        })
    }
}

/// Fails unless a claim or a check can have so many paths.
pub fn check_count(paths: usize) -> Result<(), Error> {
    match paths {
        0 => Err(Code::InvalidArgument.error("No path is given")),
        1..=MAX_PATHS => Ok(()),
        _ => Err(Code::TooLarge.error(format!(
            "A claim can have {MAX_PATHS} paths at most. Claim their directory, or a glob"
        ))),
    }
}

fn parts(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|part| !part.is_empty())
}

/// Brackets are a class only beside a wildcard, since many projects have names like `[id]`.
fn pattern(part: &str) -> Part {
    if part == "**" {
        return Part::Any;
    }
    let has_wildcard = part.contains(['*', '?']);
    let mut letters = Vec::new();
    let mut rest = part.chars();
    while let Some(letter) = rest.next() {
        letters.push(match (letter, rest.as_str().split_once(']')) {
            ('*', _) => Letter::Any,
            ('?', _) => Letter::One,
            ('[', Some((_, after))) if has_wildcard => {
                rest = after.chars();
                Letter::Any
            }
            _ => Letter::Exactly(letter),
        });
    }
    Part::Name(letters)
}

/// Whether some sequence matches both patterns, in which `any` stands for any number of items.
fn intersect<T: PartialEq>(a: &[T], b: &[T], any: &T, agree: impl Fn(&T, &T) -> bool) -> bool {
    // `row[j]`: whether `a[i..]` and `b[j..]` intersect. `below` is the same for `i + 1`.
    let mut below = vec![false; b.len() + 1];
    let mut row = below.clone();
    for i in (0..=a.len()).rev() {
        for j in (0..=b.len()).rev() {
            row[j] = match (a.get(i), b.get(j)) {
                (None, None) => true,
                (Some(ours), None) => ours == any && below[j],
                (None, Some(theirs)) => theirs == any && row[j + 1],
                (Some(ours), Some(theirs)) if ours == any || theirs == any => {
                    below[j] || row[j + 1]
                }
                (Some(ours), Some(theirs)) => below[j + 1] && agree(ours, theirs),
            };
        }
        std::mem::swap(&mut row, &mut below);
    }
    below[0]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn overlap(a: &str, b: &str) -> bool {
        let (a, b) = (Glob::parse(a).unwrap(), Glob::parse(b).unwrap());
        assert_eq!(a.overlaps(&b), b.overlaps(&a));
        a.overlaps(&b)
    }

    #[test]
    fn paths_that_can_name_one_file_overlap() {
        for (a, b) in [
            ("/p/a.rs", "/p//a.rs/"),
            ("/p/caf\u{e9}", "/p/cafe\u{301}"),
            ("/p/src", "/p/src/deep/a.rs"),
            ("/p/src", "/p/src/*.rs"),
            ("/p/src/**", "/p/**/*.rs"),
            ("/p/src/**", "/p/*"),
            ("/p/a*", "/p/*b"),
            ("/p/**/test/*.rs", "/p/src/*/a?.rs"),
            ("/p/*.[ch]", "/p/main.c"),
            ("/p/*/[id]/page.tsx", "/p/app/[id]/page.tsx"),
            ("/**", "/p/a"),
        ] {
            assert!(overlap(a, b), "{a} {b}");
        }
    }

    #[test]
    fn others_do_not() {
        for (a, b) in [
            ("/p/a.rs", "/p/a.rs.orig"),
            ("/p/src", "/p/src2/a.rs"),
            ("/p/src/**", "/worktree/src/**"),
            ("/p/**/*.ts", "/p/**/*.css"),
            ("/p/**/*.ts", "/p/src/a.css"),
            ("/p/*.rs", "/p/src/a.rs"),
            ("/p/a?", "/p/a"),
            ("/p/app/[id]/page.tsx", "/p/app/i/page.tsx"),
        ] {
            assert!(!overlap(a, b), "{a} {b}");
        }
    }

    #[test]
    fn a_files_name_is_no_pattern() {
        let file = Glob::of_file("/p/*").unwrap();
        assert!(!file.overlaps(&Glob::parse("/p/a").unwrap()));
    }

    #[test]
    fn a_path_that_is_not_absolute_is_refused() {
        for path in ["", "src/a.rs", "/p/../a", "/p/./a"] {
            assert_eq!(Glob::parse(path).unwrap_err().code, Code::InvalidArgument);
        }
    }
}
