//! Whether a host can be switched over, or must be reached through the mirror.

use super::host::Extension;
use super::sources::Sources;
use super::{Scope, shims};
use crate::error::Error;
use crate::os::paths::Paths;

/// Why the host cannot be switched over as far as `scope`, as a clause.
///
/// Without its extension, all that is known is whether a newer host has been in this directory.
pub fn obstacle(
    paths: &Paths,
    extension: Option<&Extension>,
    scope: Scope,
) -> Result<Option<String>, Error> {
    let Some(extension) = extension else {
        let marker = paths.newer_host();
        let cause = format!("{} says that a newer host is in use", marker.display());
        return Ok(marker.exists().then_some(cause));
    };
    // No release that speaks our broker's frames has a bundle, and the loose files beside one prove nothing.
    if let Some(bundle) = extension.bundle() {
        return Ok(Some(format!("it loads the bundle {bundle}")));
    }
    let sources = Sources::read(&extension.dir)?;
    if let Some(frame) = sources.unknown_frame() {
        return Ok(Some(format!(
            "it sends the frame {frame}, which our broker does not know"
        )));
    }
    if scope == Scope::BrokerOnly {
        return Ok(None);
    }
    // These sources change under one version number, so the shims could not tell when to stand back. They are switched
    // only for a user who has named them.
    if extension.hides_built_copy && !shims::are_present(&extension.dir) {
        return Ok(Some(format!(
            "it is a source checkout, and loads {}",
            extension.dir.display()
        )));
    }
    Ok(sources.unmet_need())
}
