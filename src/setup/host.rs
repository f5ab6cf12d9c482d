//! Finding the intercom extension of an installed Atomic.

use std::fs;
use std::path::{Path, PathBuf};

use super::package::{Package, manifest_field};
use crate::error::{Code, Error};
use crate::os::environment::Environment;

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
}

impl Extension {
    /// The extension in `dir`, or that of the host in `dir`.
    pub fn at(dir: &Path) -> Option<Self> {
        let mut places = ["", "builtin/intercom", "dist/builtin/intercom"]
            .into_iter()
            .map(|place| dir.join(place));
        let dir = places.find(|place| place.join("broker/client.ts").is_file())?;
        dunce::canonicalize(dir).ok().map(|dir| Self { dir })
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
                    "{} is not the intercom extension: it has no broker/client.ts",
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
        manifest_field(&self.dir, "version")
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

/// Where the host may be whose command this is: a binary, a symlink to one or to `dist/cli.js`, or a shim.
fn roots_of(command: &Path) -> Vec<PathBuf> {
    let Ok(mut real) = fs::canonicalize(command) else {
        return Vec::new();
    };
    let Some(bin_dir) = command.parent() else {
        return Vec::new();
    };
    real.pop();
    let mut roots = vec![real];
    roots.extend(FROM_BIN_DIR.iter().map(|place| bin_dir.join(place)));
    if let Ok(pnpm_layouts) = fs::read_dir(bin_dir.join("global")) {
        for layout in pnpm_layouts.flatten() {
            roots.push(layout.path().join(FROM_BIN_DIR[0]));
        }
    }
    roots
}
