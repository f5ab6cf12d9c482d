use super::*;
use crate::wire::frames::ClaimHolder;

fn wanted(session: u128, id: &str, paths: &[&str]) -> Wanted {
    let claim = FileClaim {
        id: id.into(),
        paths: paths.iter().map(|&path| path.into()).collect(),
        reason: "tests".into(),
    };
    Wanted::check(Uuid::from_u128(session), claim).unwrap()
}

fn grant(claims: &mut Claims, wanted: Wanted) -> Result<(), Error> {
    let holder = ClaimHolder {
        id: wanted.key.session.to_string(),
        name: Some("ann".into()),
        group: "default".into(),
    };
    let record = |claim| HeldClaim {
        claim,
        holder,
        since: 7,
    };
    claims.grant(wanted, record).map(drop)
}

fn in_the_way(claims: &Claims, path: &str) -> Vec<String> {
    let obstacles = claims.obstacles(&wanted(99, "new", &[path]));
    obstacles.iter().map(|it| it.path.into()).collect()
}

#[test]
fn the_index_finds_what_comparing_all_would() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut path = || {
        let parts = ["a", "b", "ab", "*", "a*", "?", "**"];
        let mut path = String::new();
        for _ in 0..rng.usize(1..5) {
            path.extend(["/", parts[rng.usize(..parts.len())]]);
        }
        path
    };
    for _ in 0..2000 {
        let (held, new) = (path(), path());
        let mut claims = Claims::default();
        grant(&mut claims, wanted(1, "c", &[&held])).unwrap();
        let overlaps =
            wanted(1, "c", &[&held]).globs[0].overlaps(&wanted(2, "c", &[&new]).globs[0]);
        assert_eq!(
            !in_the_way(&claims, &new).is_empty(),
            overlaps,
            "{held} {new}"
        );
    }
}

#[test]
fn a_sessions_own_claims_are_not_in_its_way() {
    let mut claims = Claims::default();
    grant(&mut claims, wanted(99, "first", &["/p/**"])).unwrap();
    assert_eq!(in_the_way(&claims, "/p/a"), [""; 0]);
}

#[test]
fn a_stored_claim_lasts_until_its_holder_has_failed_to_resume() {
    let mut stored = Stored::default();
    let mut claims = Claims::new(&stored, true, 0);
    grant(&mut claims, wanted(1, "back", &["/p/a"])).unwrap();
    grant(&mut claims, wanted(2, "gone", &["/p/b"])).unwrap();
    for write in claims.take_writes() {
        stored.apply(write);
    }

    let mut claims = Claims::new(&stored, true, 3000);
    claims.note_resumed(Uuid::from_u128(1));
    claims.release_abandoned(2999);
    assert_eq!(in_the_way(&claims, "/p/*"), ["/p/a", "/p/b"]);
    claims.release_abandoned(3000);
    assert_eq!(in_the_way(&claims, "/p/*"), ["/p/a"]);
}

#[test]
fn the_stored_form_of_a_claim_opens() {
    let mut stored = Stored::default();
    let entry = r#"{"session":"00000000-0000-0000-0000-000000000001","id":"c","paths":["/p/**"],"reason":"why",
        "holder":{"id":"1","name":"ann","group":"default"},"since":7}"#;
    stored.team.insert("claim 1 c".into(), entry.into());
    stored.team.insert("claim 2 damaged".into(), "{".into());
    let claims = Claims::new(&stored, true, 0);
    let why = claims.obstacles(&wanted(9, "new", &["/p/a"]))[0].error(Code::Claimed);
    assert_eq!(
        why.to_string(),
        r#""/p/**" is claimed by "ann", for the reason "why""#
    );
}

#[test]
fn past_the_limit_a_claim_is_refused_and_the_others_stay() {
    let mut claims = Claims::default();
    for number in 0..50 {
        let paths: Vec<_> = (0..1000).map(|it| format!("/{number}/{it}")).collect();
        let paths: Vec<_> = paths.iter().map(String::as_str).collect();
        grant(&mut claims, wanted(1, &number.to_string(), &paths)).unwrap();
    }
    let why = grant(&mut claims, wanted(1, "more", &["/more"])).unwrap_err();
    assert_eq!(why.code, Code::TooLarge);
    assert_eq!(claims.all().count(), 50);
}
