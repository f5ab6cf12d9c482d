//! Where this package is installed.

use std::path::{Path, PathBuf};

use crate::error::{Code, Error};
use crate::os::environment::Environment;

const NAME: &str = "intercom-native";

/// The running executable and its npm package.
pub struct Package {
    /// The path of the running executable.
    pub executable: PathBuf,
    root: Option<PathBuf>,
}

impl Package {
    /// Finds the package. The `intercom` bin names it in a variable. An executable that is run directly is inside it,
    /// or in a package beside it.
    pub fn locate(env: &Environment) -> Result<Self, Error> {
        let executable = std::env::current_exe()
            .map_err(Error::at("find", Path::new("the running executable")))?;
        let named = env
            .get("INTERCOM_NATIVE_PACKAGE_DIR")
            .and_then(|dir| std::path::absolute(dir).ok());
        let nearby = executable
            .ancestors()
            .skip(1)
            .flat_map(|dir| [dir.into(), dir.join(NAME)]);
        let is_ours = |dir: &PathBuf| manifest(dir)["name"] == NAME;
        let root = named.into_iter().chain(nearby).find(is_ours);
        Ok(Self { executable, root })
    }

    /// The directory that holds `index.js`.
    pub fn root(&self) -> Result<&Path, Error> {
        self.root.as_deref().ok_or_else(|| {
            let place = self.executable.display();
            Code::InvalidArgument.error(format!(
                "{place} is not part of an npm package. Run the `intercom` that npm installed, or add --broker-only."
            ))
        })
    }
}

/// A directory's package.json, or `null` if it has none that parses.
pub fn manifest(dir: &Path) -> serde_json::Value {
    let bytes = std::fs::read(dir.join("package.json")).unwrap_or_default();
    serde_json::from_slice(&bytes).unwrap_or_default()
}
