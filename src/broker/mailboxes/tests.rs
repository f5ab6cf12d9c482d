use super::*;
use crate::address::target::Address;
use crate::testing::at;

fn agent(id: &'static str, name: &'static str, cwd: &'static str) -> Arc<Mailbox> {
    let address = Address {
        id: id.into(),
        name: Some(name.into()),
    };
    Mailbox::agent(address, "g".into(), cwd.into())
}

fn knowing(all: &[Arc<Mailbox>]) -> Mailboxes {
    let mut mailboxes = Mailboxes::new(&Settings::default(), Vec::new());
    for mailbox in all {
        assert!(mailboxes.remember(mailbox, at(0)));
    }
    mailboxes
}

/// The ids of the mailboxes with a name.
fn find(mailboxes: &Mailboxes, name: &str, group: &str, time: Millis) -> Vec<String> {
    let found = mailboxes.with_keys(MailboxKey::all_of(&name.into(), &group.into()), at(time));
    let mut ids: Vec<_> = found.map(|it| it.address().id.to_string()).collect();
    ids.sort();
    ids
}

#[test]
fn a_mailbox_is_found_by_name_within_its_group_for_a_week() {
    let mailboxes = knowing(&[agent("1", "Bob", "/a")]);
    assert_eq!(find(&mailboxes, "bob", "g", KNOWN_MS), ["1"]);
    assert!(find(&mailboxes, "bob", "other", 0).is_empty());
    assert!(find(&mailboxes, "bob", "g", KNOWN_MS + 1).is_empty());
}

#[test]
fn the_sessions_that_one_agent_has_had_are_one_mailbox() {
    let sessions = [
        agent("1", "bob", "/a"),
        agent("2", "bob", "/b"),
        agent("3", "bob", "/a/"),
    ];
    assert_eq!(find(&knowing(&sessions), "bob", "g", 0), ["2", "3"]);
}

#[test]
fn a_session_that_takes_another_name_is_found_only_by_that() {
    let mailboxes = knowing(&[agent("1", "bob", "/a"), agent("1", "rob", "/a")]);
    assert!(find(&mailboxes, "bob", "g", 0).is_empty());
    assert_eq!(find(&mailboxes, "rob", "g", 0), ["1"]);
}

#[test]
fn a_session_that_loses_its_name_is_forgotten_in_the_store_too() {
    let mut mailboxes = knowing(&[agent("1", "bob", "/a")]);
    assert!(!mailboxes.remember(&agent("1", " ", "/a"), at(0)));
    assert!(matches!(
        mailboxes.take_writes()[..],
        [Write::Remember(_), Write::Forget(_)]
    ));
    assert_eq!(mailboxes.with_id(&"1".into(), at(0)), None);
}
