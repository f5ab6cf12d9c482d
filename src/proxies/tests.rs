use super::{Peer, Proxies, ProxyAction, ProxyId, Visibility};
use crate::testing::at;

fn peer(name: &str) -> Peer {
    Peer {
        id: format!("{name}-id"),
        name: Some(name.into()),
        ..Peer::default()
    }
}

/// Carries out the actions, and names them.
fn run(proxies: &mut Proxies, actions: &mut Vec<ProxyAction>) -> Vec<&'static str> {
    let mut names = Vec::new();
    while !actions.is_empty() {
        names.push(match actions.remove(0) {
            ProxyAction::Open { proxy, .. } => {
                assert!(actions.is_empty(), "two open at once");
                proxies.handle_opened(proxy, &Ok(()), actions, at(0));
                "open"
            }
            ProxyAction::Update { .. } => "update",
            ProxyAction::Close(_) => "close",
        });
    }
    names
}

#[test]
fn proxy_sessions_follow_a_roster() {
    let actions = &mut Vec::new();
    let proxies = &mut Proxies::default();
    let mut peers = [peer("bob"), peer("carol")];
    proxies.sync("box", &peers, actions, at(0));
    assert_eq!(run(proxies, actions), ["open", "open"]);
    peers[0].status = Some("thinking".into());
    peers[1].id = "restarted".into();
    proxies.sync("box", &peers, actions, at(0));
    assert_eq!(run(proxies, actions), ["close", "update", "open"]);
    proxies.close_unneeded(actions, at(500));
    assert!(run(proxies, actions).is_empty());
    proxies.close_unneeded(actions, at(501));
    assert_eq!(run(proxies, actions), ["close", "close"]);
}

#[test]
fn one_that_is_lost_is_replaced_and_one_in_use_stays() {
    let actions = &mut Vec::new();
    let proxies = &mut Proxies::default();
    let bob = peer("bob");
    let lost = proxies.acquire("box", &bob, Visibility::Unlisted, actions, at(0));
    assert_eq!(run(proxies, actions), ["open"]);
    proxies.handle_closed(lost.unwrap());
    let used = proxies.acquire("box", &bob, Visibility::Unlisted, actions, at(0));
    proxies.close_unneeded(actions, at(9000));
    assert_eq!(run(proxies, actions), ["open"]);
    proxies.release(used.unwrap());
    proxies.close_unneeded(actions, at(5000));
    assert!(run(proxies, actions).is_empty());
    proxies.close_unneeded(actions, at(5001));
    assert_eq!(run(proxies, actions), ["close"]);
}

#[test]
fn a_followed_roster_counts_until_the_next_and_a_loss_asks_for_it_again() {
    let actions = &mut Vec::new();
    let proxies = &mut Proxies::default();
    let peers = [peer("bob"), peer("carol")];
    proxies.follow("box", &peers, actions, at(0));
    proxies.close_unneeded(actions, at(60_000));
    assert_eq!(run(proxies, actions), ["open", "open"]);
    assert!(proxies.take_incomplete().is_empty());

    proxies.handle_closed(ProxyId(1));
    assert_eq!(proxies.take_incomplete(), ["box".to_owned()].into());
    proxies.follow("box", &peers[..1], actions, at(60_000));
    proxies.close_unneeded(actions, at(60_500));
    assert_eq!(run(proxies, actions), ["open"]);
    proxies.close_unneeded(actions, at(60_501));
    assert_eq!(run(proxies, actions), ["close"]);
}
