//! [`Proxies`] alone.

use super::fixtures::{CONNECTED, config, session};
use crate::bridge::action::{Action, Visibility};
use crate::bridge::context::Context;
use crate::bridge::proxies::Proxies;
use crate::testing::{at, ids};

/// Carries out the actions, and names them.
fn run(proxies: &mut Proxies, context: &mut Context) -> Vec<&'static str> {
    let mut names = Vec::new();
    while let Some(action) = context.poll_action() {
        names.push(match action {
            Action::OpenProxy { proxy, .. } => {
                assert!(context.poll_action().is_none(), "two open at once");
                proxies.handle_opened(proxy, &Ok(()), context, at(0));
                "open"
            }
            Action::UpdateProxy { .. } => "update",
            Action::CloseProxy(_) => "close",
            other => panic!("{other:?}"),
        });
    }
    names
}

#[test]
fn proxy_sessions_follow_a_roster() {
    let context = &mut Context::new(&config("laptop", 0), CONNECTED);
    let proxies = &mut Proxies::new(ids(0));
    let mut peers = [session("bob").peer, session("carol").peer];
    proxies.sync("box", &peers, context, at(0));
    assert_eq!(run(proxies, context), ["open", "open"]);
    peers[0].status = Some("thinking".into());
    peers[1].id = "restarted".into();
    proxies.sync("box", &peers, context, at(0));
    assert_eq!(run(proxies, context), ["close", "update", "open"]);
    proxies.close_unneeded(context, at(500));
    assert!(run(proxies, context).is_empty());
    proxies.close_unneeded(context, at(501));
    assert_eq!(run(proxies, context), ["close", "close"]);
}

#[test]
fn one_that_is_lost_is_replaced_and_one_in_use_stays() {
    let context = &mut Context::new(&config("laptop", 0), CONNECTED);
    let proxies = &mut Proxies::new(ids(0));
    let bob = session("bob").peer;
    let lost = proxies.acquire("box", &bob, Visibility::Unlisted, context, at(0));
    assert_eq!(run(proxies, context), ["open"]);
    proxies.handle_closed(lost.unwrap());
    let used = proxies.acquire("box", &bob, Visibility::Unlisted, context, at(0));
    proxies.close_unneeded(context, at(9000));
    assert_eq!(run(proxies, context), ["open"]);
    proxies.release(used.unwrap());
    proxies.close_unneeded(context, at(5000));
    assert!(run(proxies, context).is_empty());
    proxies.close_unneeded(context, at(5001));
    assert_eq!(run(proxies, context), ["close"]);
}
