//! Targets and groups.

use std::collections::HashMap;

use napi::bindgen_prelude::Utf16String;
use napi_derive::napi;

use super::convert::{JsAddress, Result, environment, js_string, text};
use crate::address::group;
use crate::address::target::{self, Address, Unresolved};

#[napi]
pub const DEFAULT_GROUP: &str = group::DEFAULT;

#[napi(object, object_from_js = false)]
pub struct Resolution {
    pub kind: String,
    pub indices: Vec<u32>,
}

#[napi(catch_unwind)]
pub fn resolve_target(
    sessions: Vec<JsAddress>,
    target: Utf16String,
    id_prefixes: bool,
) -> Resolution {
    let sessions: Vec<Address> = sessions.into_iter().map(Into::into).collect();
    let (kind, indices) = match target::resolve((0..).zip(&sessions), &text(target), id_prefixes) {
        Ok(index) => ("resolved", vec![index]),
        Err(Unresolved::NotFound) => ("not_found", Vec::new()),
        Err(Unresolved::SharedName(indices)) => ("ambiguous_name", indices),
        Err(Unresolved::SharedPrefix(indices)) => ("ambiguous_prefix", indices),
    };
    Resolution {
        kind: kind.into(),
        indices,
    }
}

#[napi(catch_unwind)]
pub fn target_failure_reason(
    target: Utf16String,
    kind: String,
    matches: Vec<JsAddress>,
) -> Utf16String {
    let matches: Vec<Address> = matches.into_iter().map(Into::into).collect();
    let problem = match kind.as_str() {
        "ambiguous_name" => Unresolved::SharedName(matches),
        "ambiguous_prefix" => Unresolved::SharedPrefix(matches),
        _ => Unresolved::NotFound,
    };
    js_string(&problem.reason(&text(target), |address| address))
}

#[napi(catch_unwind)]
pub fn normalize_group(name: Option<Utf16String>) -> Utf16String {
    js_string(&group::normalize(name.map(text).as_ref()))
}

#[napi(catch_unwind)]
pub fn joinable_group(name: Option<Utf16String>) -> Result<Utf16String> {
    Ok(js_string(&group::joinable(name.map(text).as_ref())?))
}

#[napi(catch_unwind)]
pub fn home_group(
    env: HashMap<String, String>,
    policy: Option<Utf16String>,
    orchestration: Option<Utf16String>,
    configured: Option<Utf16String>,
) -> Utf16String {
    let [policy, orchestration, configured] =
        [policy, orchestration, configured].map(|name| name.map(text));
    js_string(&environment(env).home_group(
        [policy.as_ref(), orchestration.as_ref()],
        configured.as_ref(),
    ))
}
