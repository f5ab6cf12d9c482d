//! The options that several commands take, and what follows from them.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::failure::Failure;
use super::input::Content;
use super::terminal::{self, Format};
use super::times;
use crate::address::group;
use crate::driver::async_client::{AsyncClient, Draft, Identity, NamedMailbox, Timing};
use crate::error::Error;
use crate::os::environment::Environment;
use crate::server::config::Config;
use crate::time::Millis;
use crate::wire::Text;
use crate::wire::record::Priority;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Common options")]
pub struct Options {
    /// The agent directory [default: $ATOMIC_CODING_AGENT_DIR, $PI_CODING_AGENT_DIR or ~/.atomic/agent]
    #[arg(long, global = true, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    agent_dir: Option<PathBuf>,
    /// The group [default: $ATOMIC_INTERCOM_GROUP, config.json's, or "default"]; only link takes several
    #[arg(long, global = true, value_name = "NAME")]
    pub group: Vec<String>,
    /// Print JSON, one object per line
    #[arg(long, global = true)]
    json: bool,
}

impl Options {
    pub fn with_agent_dir(agent_dir: Option<PathBuf>) -> Self {
        Self {
            agent_dir,
            ..Self::default()
        }
    }

    pub fn format(&self) -> Format {
        if self.json {
            Format::Json
        } else {
            Format::Text
        }
    }
}

#[derive(clap::Args)]
pub struct Name {
    /// The name under which to get messages; the same from any directory
    #[arg(long = "as", value_name = "NAME", value_parser = NamedMailbox::check_name)]
    pub name: String,
}

/// What `send` and `ask` both take.
#[derive(clap::Args)]
pub struct Outgoing {
    /// A session's name or id, a pool, human, or '*' for everyone
    to: String,
    #[command(flatten)]
    content: Content,
    /// The name to send under; later replies wait in its inbox [default: cli]
    #[arg(long = "as", value_name = "NAME", value_parser = NamedMailbox::check_name)]
    name: Option<String>,
    /// How soon it should reach a model
    #[arg(
        long,
        value_name = "LEVEL",
        value_enum,
        default_value_t,
        ignore_case = true
    )]
    priority: Priority,
    /// Withdraw it if it is still unread after this long [default: a day for an agent, a week for a name]
    #[arg(long, value_name = "TIME", value_parser = times::lifetime)]
    expires: Option<Millis>,
    /// Withdraw this earlier message, if it is still unread
    #[arg(long, value_name = "ID")]
    replaces: Option<String>,
}

impl Outgoing {
    /// Reads the message first, so that no session waits for a slow stdin.
    pub async fn prepare(self, context: &Context) -> Result<(AsyncClient, Draft), Failure> {
        let mut draft = self.content.into_draft(self.to)?;
        draft.timing = Timing {
            priority: self.priority,
            expires_in_ms: self.expires,
            replaces: self.replaces,
            hold: false,
        };
        Ok((context.visit(self.name.as_deref()).await?, draft))
    }
}

/// What every command is given: the common options, resolved.
#[derive(Clone)]
pub struct Context {
    /// This process's environment, with `--agent-dir` in it.
    pub env: Environment,
    pub format: Format,
    /// Whether `--agent-dir` was given.
    pub has_agent_dir: bool,
    /// What `--group` says.
    pub named_groups: Vec<String>,
}

impl Context {
    pub fn new(options: Options) -> Result<Self, Error> {
        let mut env = Environment::current();
        if let Some(dir) = &options.agent_dir {
            env = env.with_agent_dir(dir)?;
        }
        Ok(Self {
            env,
            format: options.format(),
            has_agent_dir: options.agent_dir.is_some(),
            named_groups: options.group,
        })
    }

    pub fn is_json(&self) -> bool {
        self.format == Format::Json
    }

    /// The group that an agent started here would be in.
    pub fn group(&self) -> String {
        self.group_in(&self.env)
    }

    /// Like [`Self::group`], for an agent that is started with these variables.
    pub fn group_in(&self, shell: &Environment) -> String {
        let config = match Config::read(&Config::path_in_force(&self.env)) {
            Ok(config) => Some(config),
            Err(problem) => {
                terminal::complain(format_args!("ignoring {problem}"));
                None
            }
        };
        let configured = config
            .as_ref()
            .and_then(|config| config.values.get("group")?.as_str())
            .map(Text::from);
        let named = self.named_groups.first().map(|name| Text::from(&**name));
        shell
            .home_group([named.as_ref(), None], configured.as_ref())
            .to_string()
    }

    /// Each `--group` once, or else the usual one.
    pub fn groups(&self) -> Vec<String> {
        if self.named_groups.is_empty() {
            return vec![self.group()];
        }
        let groups: BTreeSet<_> = self
            .named_groups
            .iter()
            .map(|name| group::normalize(Some(&name.as_str().into())).to_string())
            .collect();
        groups.into_iter().collect()
    }

    pub fn mailbox(&self, name: &str) -> NamedMailbox {
        NamedMailbox {
            name: name.into(),
            group: self.group(),
        }
    }

    /// Connects as an unlisted session that, given a name, consumes that named mailbox.
    pub async fn visit(&self, name: Option<&str>) -> Result<AsyncClient, Error> {
        let group = self.group();
        let mailbox = name.map(|name| NamedMailbox {
            name: name.into(),
            group: group.clone(),
        });
        AsyncClient::open(
            &self.env,
            Identity {
                group,
                mailbox,
                listed_as: None,
            },
        )
        .await
    }
}
