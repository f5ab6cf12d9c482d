//! Pools, claims, and waiting for a session. These frames are small and hold no peer's payload, so serde reads them.

use serde::{Deserialize, Serialize};

use super::{Refusal, Value};
use crate::wire::Text;
use crate::wire::write::{Json, ToJson, write_frame};

/// The types of a [`TeamCall`].
const TYPES: [&str; 6] = [
    "join_pool",
    "claim",
    "release",
    "check_claims",
    "list_claims",
    "await_session",
];

/// A frame that [`TeamAnswer`] answers.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TeamRequest {
    pub request_id: String,
    #[serde(flatten)]
    pub call: TeamCall,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(
    tag = "type",
    rename_all = "snake_case",
    rename_all_fields = "camelCase"
)]
pub enum TeamCall {
    /// Without a name, the session leaves its pool. The result is a [`PoolName`], or `null`.
    JoinPool { name: Option<String> },
    /// The result is a [`HeldClaim`].
    Claim {
        #[serde(flatten)]
        claim: FileClaim,
        #[serde(default)]
        wait_ms: u64,
    },
    /// Ends one of the session's claims, held or awaited, or else all. The result is their ids.
    Release { id: Option<String> },
    /// Fails if another peer has claimed one of these files.
    CheckClaims { paths: Vec<String> },
    /// The result is a [`HeldClaim`] for each.
    ListClaims,
    /// The result is the session's record.
    AwaitSession {
        name: String,
        #[serde(default)]
        idle: bool,
        wait_ms: u64,
    },
}

impl TeamRequest {
    pub(in crate::wire) fn has_type(kind: &[u8]) -> bool {
        TYPES.iter().any(|known| known.as_bytes() == kind)
    }

    pub(in crate::wire) fn read(frame: Value<'_>) -> Option<Self> {
        serde_json::from_str(frame.raw()).ok()
    }
}

impl TeamCall {
    /// How long the broker may put off its answer.
    pub fn wait_ms(&self) -> u64 {
        match self {
            Self::Claim { wait_ms, .. } | Self::AwaitSession { wait_ms, .. } => *wait_ms,
            _ => 0,
        }
    }

    /// The same call, once it has waited for this long. One that waits still ends as a wait does.
    pub fn after(&self, waited_ms: u64) -> Self {
        let mut call = self.clone();
        if let Self::Claim {
            wait_ms: left @ 1..,
            ..
        }
        | Self::AwaitSession {
            wait_ms: left @ 1..,
            ..
        } = &mut call
        {
            *left = left.saturating_sub(waited_ms).max(1);
        }
        call
    }

    /// Whether it ends the session's claim with this id.
    pub fn releases(&self, claim: &str) -> bool {
        matches!(self, Self::Release { id } if id.as_ref().is_none_or(|id| id == claim))
    }
}

/// Files that a session wants to itself.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileClaim {
    /// The session chooses it.
    pub id: String,
    /// Absolute paths or globs, with `/` between their parts.
    pub paths: Vec<String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldClaim {
    #[serde(flatten)]
    pub claim: FileClaim,
    pub holder: ClaimHolder,
    /// By the wall clock.
    pub since: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClaimHolder {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub group: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolName {
    pub name: String,
    pub group: String,
}

/// `resume.team`: what a session brings back of these.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TeamState {
    pub pool: Option<PoolName>,
    pub claims: Vec<FileClaim>,
}

/// The `pool` of a row in a detailed list.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ListedPool {
    /// How many jobs no member has.
    pub waiting: u64,
    pub members: Vec<ListedMember>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ListedMember {
    pub id: String,
    /// What to call it.
    pub name: String,
    pub free: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<ListedJob>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListedJob {
    pub id: String,
    /// What to call its sender.
    pub from: String,
    pub running_ms: u64,
}

/// `result`.
#[derive(Debug)]
pub struct TeamAnswer<'a> {
    pub request_id: Text<'a>,
    pub outcome: Result<Json, Refusal<'a>>,
}

impl<'a> TeamAnswer<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [request_id, value] = frame.fields(["requestId", "value"]);
        let outcome = if value.is_absent() {
            Err(Refusal::read(frame)?)
        } else {
            Ok(Json::of(value))
        };
        Some(Self {
            request_id: request_id.text()?,
            outcome,
        })
    }
}

impl ToJson for TeamAnswer<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "result", |frame| {
            frame.add("requestId", &self.request_id);
            match &self.outcome {
                Ok(value) => _ = frame.add("value", value),
                Err(refusal) => refusal.write(frame),
            }
        });
    }
}

/// `claim_lost`: the session has resumed too late, and another has claimed those files since.
#[derive(Debug)]
pub struct ClaimLost<'a> {
    pub id: Text<'a>,
    pub why: Refusal<'a>,
}

impl<'a> ClaimLost<'a> {
    pub(in crate::wire) fn read(frame: Value<'a>) -> Option<Self> {
        let [id] = frame.fields(["id"]);
        Some(Self {
            id: id.text()?,
            why: Refusal::read(frame)?,
        })
    }
}

impl ToJson for ClaimLost<'_> {
    fn write_json(&self, out: &mut Vec<u8>) {
        write_frame(out, "claim_lost", |frame| {
            self.why.write(frame.add("id", &self.id));
        });
    }
}
