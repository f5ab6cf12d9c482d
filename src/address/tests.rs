use super::group;
use super::presence::Patience::{self, Doubtful, Over, Waiting};
use super::target::{Address, Unresolved, nearest_name, resolve};
use crate::wire::Text;

#[test]
fn a_target_is_an_id_then_a_name_then_the_start_of_an_id() {
    let sessions = [
        ("ab1", "ab2"),
        ("ab2", " Ann "),
        ("cd1", "twin"),
        ("ef1", "TWIN"),
        ("gh1", "c"),
        ("ij1", ""),
    ];
    let sessions = sessions.map(|(id, name)| Address {
        id: id.into(),
        name: Some(name.into()),
    });
    let cases = [
        (" ab2 ", true, Ok(1)),
        ("ANN", false, Ok(1)),
        ("c", true, Ok(4)),
        ("cd", true, Ok(2)),
        ("cd", false, Err(Unresolved::NotFound)),
        (" ", true, Err(Unresolved::NotFound)),
        ("twin", true, Err(Unresolved::SharedName(vec![2, 3]))),
        ("ab", true, Err(Unresolved::SharedPrefix(vec![0, 1]))),
    ];
    for (target, id_prefixes, expected) in cases {
        assert_eq!(
            resolve(sessions.iter().enumerate(), &target.into(), id_prefixes),
            expected,
            "{target}"
        );
    }
}

#[test]
fn only_a_close_name_is_suggested() {
    let names = ["planner", "worker", "worker-2"].map(Text::from);
    for (target, expected) in [
        ("Wroker", Some(&names[1])),
        ("planer", Some(&names[0])),
        ("reviewer", None),
    ] {
        assert_eq!(
            nearest_name(names.iter(), &target.into()),
            expected,
            "{target}"
        );
    }
}

#[test]
fn a_blank_group_is_the_default_and_neither_it_nor_a_reserved_one_can_be_joined() {
    for (name, normal, is_joinable) in [
        (" Red ", "Red", true),
        (" ", "default", false),
        ("Auto", "Auto", false),
        ("true", "true", false),
    ] {
        assert_eq!(group::normalize(Some(&name.into())), *normal);
        assert_eq!(
            group::joinable(Some(&name.into())).ok(),
            is_joinable.then(|| normal.into())
        );
    }
}

#[test]
fn a_change_of_status_shows_whether_an_asker_still_waits() {
    let cases = [
        ("tool:intercom", None, Waiting),
        ("tool:intercom", Some("tool:intercom"), Waiting),
        ("tool:bash", Some("tool:intercom"), Waiting),
        ("tool:bash", Some("tool:contact_supervisor · note"), Waiting),
        ("tool:intercom", Some("tool:intercom · note"), Doubtful),
        ("tool:intercom", Some("tool:bash"), Doubtful),
        ("thinking", Some("tool:intercom"), Doubtful),
        ("thinking", Some("idle"), Doubtful),
        ("tool:intercom", Some("thinking"), Over),
        ("tool:bash", Some("idle · note"), Over),
    ];
    for (old, new, expected) in cases {
        assert_eq!(
            Patience::after(Some(&old.into()), new.map(Text::from).as_ref()),
            expected,
            "{old} to {new:?}"
        );
    }
}
