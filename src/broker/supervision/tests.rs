use super::*;
use crate::testing::at;

fn claim(supervision: &mut Supervision, name: &str, known_id: Option<&str>) -> Option<Binding> {
    let known_id = known_id.map(Text::from);
    supervision.claim(
        &"secret".into(),
        &name.into(),
        known_id.as_ref(),
        |_| true,
        at(0),
    )
}

fn grant(
    supervision: &mut Supervision,
    child: &str,
    supervisor: &'static str,
) -> Vec<ConnectionId> {
    supervision.grant("secret".into(), &child.into(), &supervisor.into(), at(0))
}

#[test]
fn a_capability_for_any_child_belongs_to_the_first_that_claims_it() {
    let mut supervision = Supervision::default();
    grant(&mut supervision, "*", "boss");
    assert!(claim(&mut supervision, "first", None).is_some());
    assert!(claim(&mut supervision, "second", None).is_none());
}

#[test]
fn a_child_follows_its_supervisor_to_a_new_session() {
    let [child] = ConnectionId::first();
    let mut supervision = Supervision::default();
    grant(&mut supervision, "child", "old");
    let binding = claim(&mut supervision, "child", None).unwrap();
    supervision.bind(child, binding);
    assert_eq!(grant(&mut supervision, "child", "new"), [child]);
    let binding = supervision.binding(child).unwrap();
    assert!(binding.is_named_by(&"old".into()));
    assert_eq!(binding.supervisor_id(), "new");
}

#[test]
fn a_child_that_is_back_before_its_supervisor_gets_no_reply_until_its_claim_is_checked() {
    let [child] = ConnectionId::first();
    let mut supervision = Supervision::default();
    let binding = claim(&mut supervision, "child", Some("boss")).unwrap();
    supervision.bind(child, binding);
    supervision.permit_reply(child, &"child's id".into(), &"m".into(), |_| true, at(0));
    let reached = |supervision: &Supervision, reply_to: &str| {
        supervision.permitted_children(&"boss".into(), &reply_to.into(), |_| Some(child), at(0))
    };
    assert_eq!(reached(&supervision, "m"), []);
    grant(&mut supervision, "child", "boss");
    assert_eq!(reached(&supervision, "m"), [child]);
    assert_eq!(reached(&supervision, "another"), []);
}
