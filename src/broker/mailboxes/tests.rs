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

fn find(
    mailboxes: &Mailboxes,
    target: &str,
    group: &str,
    cwd: &str,
    time: Millis,
) -> Result<Option<String>, Code> {
    match mailboxes.resolve(&target.into(), &group.into(), &cwd.into(), at(time)) {
        Ok(found) => Ok(found.map(|mailbox| mailbox.address().id.to_string())),
        Err(why) => Err(why.code),
    }
}

#[test]
fn a_mailbox_is_found_by_name_within_its_group_for_a_week() {
    let mailboxes = knowing(&[agent("1", "Bob", "/a")]);
    assert_eq!(
        find(&mailboxes, "bob", "g", "/", KNOWN_MS),
        Ok(Some("1".into()))
    );
    assert_eq!(find(&mailboxes, "bob", "other", "/", 0), Ok(None));
    assert_eq!(find(&mailboxes, "bob", "g", "/", KNOWN_MS + 1), Ok(None));
}

#[test]
fn namesakes_are_told_apart_by_the_senders_directory() {
    let mailboxes = knowing(&[agent("1", "bob", "/a"), agent("2", "bob", "/b")]);
    assert_eq!(find(&mailboxes, "bob", "g", "/a", 0), Ok(Some("1".into())));
    assert_eq!(find(&mailboxes, "bob", "g", "/c", 0), Err(Code::Ambiguous));
}

#[test]
fn the_sessions_that_one_agent_has_had_are_one_mailbox() {
    let mailboxes = knowing(&[agent("1", "bob", "/a"), agent("2", "bob", "/a")]);
    assert_eq!(find(&mailboxes, "bob", "g", "/c", 0), Ok(Some("2".into())));
}

#[test]
fn a_session_that_loses_its_name_is_forgotten_in_the_store_too() {
    let mut mailboxes = knowing(&[agent("1", "bob", "/a")]);
    assert!(!mailboxes.remember(&agent("1", " ", "/a"), at(0)));
    assert!(matches!(
        mailboxes.take_writes()[..],
        [Write::Remember(_), Write::Forget(_)]
    ));
    assert_eq!(find(&mailboxes, "1", "g", "/a", 0), Ok(None));
}
