//! The stored form of the ledger.

use proptest::{prelude::*, sample::Index};
use serde_json::{Value, json};

use super::mutation::{absurd_value, mutate};
use crate::{
    api::{
        RequestKind::{Finalize, Revoke, Rotate},
        names::RotationNames,
    },
    delivery::{Hidden, StoredSecret},
    model::{
        rotation_key,
        scenario::{Scenario, assert_contains, spec},
    },
    rotation::{
        Ledger, ValidSpec,
        ledger::{Check, Unreadable},
    },
};

/// Users hold ledgers like these, so the files never change. Their tokens are unsigned.
const FORMAT_1: &str = include_str!("ledger-format-1.json");
const FORMAT_2: &str = include_str!("ledger-format-2.json");

fn read(json: impl Into<Vec<u8>>) -> Result<Ledger, Unreadable> {
    Ledger::read(&StoredSecret {
        data: [("ledger.json".into(), Hidden::new(json))].into(),
        ..Default::default()
    })
}

fn fixture() -> Value {
    serde_json::from_str(FORMAT_1).unwrap()
}

#[test]
fn a_ledger_of_each_format_opens_with_every_field_understood() {
    let key = rotation_key();
    for (text, names) in
        [(FORMAT_1, RotationNames::local(&key)), (FORMAT_2, RotationNames::remote(&key, "ops", "ci", None))]
    {
        let ledger = read(text).unwrap();
        let checks: Vec<_> = ledger.in_use().map(|issued| (issued.revision, issued.check)).collect();
        assert_eq!(checks, [(3, Check::Passed), (4, Check::Skipped(403))]);
        assert!(ledger.is_pending(Rotate));
        assert!(
            ValidSpec::new(&key, spec(json!({}))).unwrap().expected_tokens(names).are_all_in_use(&ledger)
        );

        let (_, proof) = ledger.open_proofs().next().unwrap();
        let mut unknown =
            ledger.in_use().map(|issued| &issued.unknown).chain([&ledger.unknown, &proof.unknown]);
        assert!(unknown.all(|fields| fields.is_empty()));
        assert_eq!(json!(ledger), serde_json::from_str::<Value>(text).unwrap());
    }
}

#[test]
fn a_ledger_that_cannot_be_used_is_ruined_or_newer() {
    for text in ["", "[]", "{}", r#"{"format": 0}"#, r#"{"format": 1}"#, r#"{"format": "2"}"#] {
        assert_eq!(read(text), Err(Unreadable::Ruined), "{text}");
    }
    assert_eq!(read(r#"{"format": 3, "current": 7}"#), Err(Unreadable::Newer(3)));
}

#[test]
fn a_ledger_with_absurd_sizes_or_times_is_ruined() {
    let targets: Vec<_> = (0..65).map(|n| json!({"namespace": "ci", "name": format!("t{n}")})).collect();
    for (pointer, value) in [
        ("/writes", json!(u64::MAX)),
        ("/lastRevision", json!(-1)),
        ("/current/revision", json!(5)),
        ("/current/expiresAt", json!("+200000-01-01T00:00:00Z")),
        ("/current/issuedAt", json!("2040-01-01T00:00:00Z")),
        ("/previous/graceEndsAt", json!("0001-01-01T00:00:00Z")),
        ("/retired/1/record/cause", json!("x".repeat(2000))),
        ("/retired", json!(vec![&fixture()["retired"][1]; 49])),
        ("/targets", json!(targets)),
        ("/targets/0/name", json!("../../pods")),
        ("/requests/rotate/earlier", json!(vec!["id"; 32])),
    ] {
        let mut ledger = fixture();
        *ledger.pointer_mut(pointer).unwrap() = value;
        assert_eq!(read(ledger.to_string()), Err(Unreadable::Ruined), "{pointer}");
    }
}

#[test]
fn a_ledger_past_a_limit_is_refused_by_name_and_its_tokens_can_still_be_revoked() {
    for (padding, limit) in [
        (json!("x".repeat(900_000)), "more than 64 KiB in unknown fields"),
        (json!(vec![0; 5000]), "more than 4096 JSON values"),
    ] {
        let mut scenario = Scenario::rotated(json!({}));
        scenario.edit_ledger(|ledger| ledger["current"]["later"] = padding).ask(Revoke).run(10);
        assert_contains(
            &scenario.events.concat(),
            &format!("LedgerTooLarge: the ledger ci/deployer-ledger has {limit}"),
        );
        assert_eq!((scenario.accepted(), scenario.ledger_json()["current"].get("later")), (vec![3], None));
    }
}

#[test]
fn the_fullest_ledger_that_the_operator_writes_is_within_the_limits() {
    let mut ledger = fixture();
    ledger["retired"] = json!(vec![&fixture()["retired"][0]; 48]);
    ledger["targets"] = (0..64).map(|n| json!({"namespace": "ci", "name": format!("t{n}")})).collect();
    let mut log = fixture()["requests"]["rotate"].take();
    log["earlier"] = json!(vec![r#"\",[{"#.repeat(25); 31]);
    ledger["requests"] = json!({"revoke": log, "rollback": log, "finalize": log, "rotate": log});
    assert!(read(ledger.to_string()).is_ok());
}

#[test]
fn fields_of_a_later_release_are_kept() {
    let places = ["", "/current", "/previous", "/retired/0", "/retired/0/proof", "/requests/rotate"];
    let mut scenario = Scenario::rotated(json!({}));
    scenario.ask(Finalize).ask(Rotate).run(0).edit_ledger(|ledger| {
        for place in places {
            ledger.pointer_mut(place).unwrap()["later"] = json!({"at": place});
        }
    });
    assert_eq!(scenario.ask(Rotate).run(0).take_writes().last().unwrap(), "write the status");
    let ledger = scenario.ledger_json();
    assert_eq!(ledger["requests"]["rotate"]["last"]["id"], "3");
    for place in places {
        assert_eq!(ledger.pointer(place).unwrap()["later"], json!({"at": place}));
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded(256))]

    #[test]
    fn arbitrary_bytes_are_no_ledger(bytes in prop::collection::vec(any::<u8>(), 0..200)) {
        prop_assert_eq!(read(bytes), Err(Unreadable::Ruined));
    }

    #[test]
    fn a_damaged_ledger_is_refused_or_survives_a_round_trip(place: Index, value in absurd_value(), byte: (Index, u8)) {
        let mut changed = fixture();
        mutate(&mut changed, place, value);
        let mut flipped = FORMAT_1.as_bytes().to_vec();
        *byte.0.get_mut(&mut flipped) = byte.1;
        for ledger in [read(changed.to_string()), read(flipped)].into_iter().flatten() {
            prop_assert_eq!(read(json!(ledger).to_string()), Ok(ledger));
        }
    }
}
