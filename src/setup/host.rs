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
    /// Its directory, with links resolved.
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
            let problem = || {
                format!(
                    "{} is not the intercom extension: it has no broker/client.ts",
                    dir.display()
                )
            };
            return Self::at(dir)
                .map(Some)
                .ok_or_else(|| Code::InvalidArgument.error(problem()));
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

    /// Its version, which is also the host's.
    pub fn version(&self) -> Option<String> {
        manifest_field(&self.dir, "version")
    }

    /// Whether it takes the start of an id as a target. Told by its source, as development builds have no version.
    pub fn has_id_prefixes(&self) -> bool {
        fs::read_to_string(self.dir.join("session-target.ts"))
            .map_or(true, |source| source.contains("ambiguous_prefix"))
    }
}

/// Where the host may be whose command this is: a binary, a link to one or to `dist/cli.js`, or a shim.
fn roots_of(command: &Path) -> Vec<PathBuf> {
    let (Ok(mut real), Some(bin_dir)) = (fs::canonicalize(command), command.parent()) else {
        return Vec::new();
    };
    real.pop();
    let pnpm_layouts = fs::read_dir(bin_dir.join("global"))
        .into_iter()
        .flatten()
        .flatten();
    let managed = FROM_BIN_DIR.iter().map(|place| bin_dir.join(place));
    [real]
        .into_iter()
        .chain(managed)
        .chain(pnpm_layouts.map(|layout| layout.path().join(FROM_BIN_DIR[0])))
        .collect()
}
