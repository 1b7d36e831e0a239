//! A world that a test steers by hand. Every call is held against the promises.

use chrono::TimeDelta;
use serde_json::{Value, json};

use super::{Call, CallKind, Event, LEDGER, Server, TARGET, World, key, start};
use crate::{
    api::{RequestKind, RequestResult, TokenRotationSpec, TokenRotationStatus},
    delivery::{Hidden, StoredSecret},
    rotation::{Ledger, Rotation, Step},
};

/// More calls than any test needs in a row.
const MAX_CALLS: usize = 5000;

pub struct Scenario {
    pub world: World,
    calls: Vec<(String, bool)>,
    /// The faults that no call has met yet.
    unused_faults: Vec<CallKind>,
    pub events: Vec<String>,
}

/// A spec with these fields, and otherwise a minute of grace.
pub fn spec(fields: Value) -> TokenRotationSpec {
    let mut spec = json!({"serviceAccountName": "deployer", "gracePeriod": "1m"});
    spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    serde_json::from_value(spec).unwrap()
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{text:?} lacks {part:?}");
}

impl Scenario {
    /// A rotation that no operator has seen.
    pub fn new(fields: Value) -> Self {
        Self {
            world: World::new(spec(fields), None),
            calls: Vec::new(),
            unused_faults: Vec::new(),
            events: Vec::new(),
        }
    }

    /// Revision 1 is delivered.
    pub fn issued(fields: Value) -> Self {
        let mut scenario = Self::new(fields);
        scenario.run(0).take_writes();
        scenario
    }

    /// Revision 2 was just delivered, and revision 1 is the previous token.
    pub fn rotated(fields: Value) -> Self {
        let mut scenario = Self::issued(fields);
        scenario.ask(RequestKind::Rotate).run(0).take_writes();
        scenario
    }

    /// For a change, which the operator's watch reports.
    pub fn server(&mut self) -> &mut Server {
        self.world.notify_of_a_change();
        &mut self.world.server
    }

    pub fn suffer(&mut self, event: Event) -> &mut Self {
        self.world.suffer(event).unwrap();
        self
    }

    pub fn ask(&mut self, kind: RequestKind) -> &mut Self {
        self.suffer(Event::Request(kind))
    }

    /// These calls fail until [`Self::heal`]. The test fails if none is made.
    pub fn fail(&mut self, call: CallKind, status: u16) -> &mut Self {
        self.unused_faults.push(call);
        self.world.server.quirks.edit(|quirks| quirks.failing.push((call, status)));
        self
    }

    pub fn heal(&mut self) -> &mut Self {
        assert_eq!(self.unused_faults, [], "a fault was never used");
        self.world.server.quirks.edit(|quirks| *quirks = Default::default());
        self
    }

    pub fn annotate(&mut self, name: &str, annotation: &str, value: &str) -> &mut Self {
        self.server()
            .edit_secret(&key(name), |secret| _ = secret.annotations.insert(annotation.into(), value.into()));
        self
    }

    pub fn put(&mut self, name: &str, entry: &str, value: &str) -> &mut Self {
        self.server()
            .edit_secret(&key(name), |secret| _ = secret.data.insert(entry.into(), Hidden::new(value)));
        self
    }

    pub fn edit_ledger(&mut self, change: impl FnOnce(&mut Value)) -> &mut Self {
        let mut ledger = self.ledger_json();
        change(&mut ledger);
        self.put(LEDGER, "ledger.json", &ledger.to_string())
    }

    /// Lets this many seconds pass, in which the operator wakes when it asked to.
    pub fn run(&mut self, seconds: i64) -> &mut Self {
        let end = self.world.server.now + TimeDelta::seconds(seconds);
        for _ in 0..MAX_CALLS {
            if self.world.next_call().is_some() {
                self.step();
            } else if self.world.server.now < end {
                self.world.server.now = self.world.operator().wake_at.min(end);
            } else {
                return self;
            }
        }
        panic!("the operator never rests: {:#?}", &self.calls[self.calls.len() - 12..]);
    }

    /// Stops just before such a call.
    pub fn run_to(&mut self, call: CallKind) -> &mut Self {
        for _ in 0..MAX_CALLS {
            if self.world.next_call().is_some_and(|next| next.is(call)) {
                return self;
            }
            assert!(self.step(), "the operator came to rest, before {call:?}");
        }
        panic!("the operator never gets to {call:?}");
    }

    /// Goes on until the promises that hold at rest can be checked.
    pub fn settle(&mut self) -> &mut Self {
        assert!((0..MAX_CALLS).any(|_| !self.step()), "P8: no rest: {:#?}", self.status());
        self
    }

    /// Returns false at rest.
    pub fn step(&mut self) -> bool {
        let call = self.world.next_call().cloned();
        let has_moved =
            self.world.advance().unwrap_or_else(|violation| panic!("{violation}: {:#?}", self.take_calls()));
        let Some(call) = call else { return has_moved };
        let mut public = self.world.operator().events.join("\n");
        match &call {
            Call::WriteStatus { status, .. } => public += &json!(status).to_string(),
            Call::Run { step, .. } if let Step::WriteLedger { patch, .. } = &**step => {
                Ledger::read(&patch.applied_to(StoredSecret::default()))
                    .expect("the operator can read its ledger");
            }
            _ => {}
        }
        let is_leaked = self.world.server.tokens.iter().any(|minted| public.contains(minted.token.expose()));
        assert!(!is_leaked, "P5: a token is in an Event or the status");
        self.events.extend(self.world.operator().events.iter().cloned());
        self.unused_faults.retain(|&kind| !call.is(kind));
        self.calls.push((call.to_string(), call.is_write()));
        has_moved
    }

    /// The calls since the last time that they, or the writes, were taken. Reads are left out.
    pub fn take_calls(&mut self) -> Vec<String> {
        self.calls
            .drain(..)
            .map(|(call, _)| call)
            .filter(|call| !call.starts_with("read") && !call.starts_with("list"))
            .collect()
    }

    pub fn take_writes(&mut self) -> Vec<String> {
        self.calls.drain(..).filter_map(|(call, is_write)| is_write.then_some(call)).collect()
    }

    pub fn rotation(&self) -> &Rotation {
        self.world.server.rotation.as_ref().expect("the rotation exists")
    }

    pub fn status(&self) -> &TokenRotationStatus {
        &self.rotation().status
    }

    /// As `<status> <reason>: <message>`.
    pub fn condition(&self, kind: &str) -> String {
        let condition = self.status().condition(kind);
        condition
            .map_or("absent".into(), |found| format!("{} {}: {}", found.status, found.reason, found.message))
    }

    #[track_caller]
    pub fn assert_answer(&self, kind: RequestKind, result: RequestResult, message: &str) {
        let request = self.status().requests.get(kind).expect("an answer");
        assert_eq!(request.result, result, "{}", request.message);
        assert_contains(&request.message, message);
    }

    /// The current revision and the previous one.
    pub fn revisions(&self) -> (Option<i64>, Option<i64>) {
        let status = self.status();
        (
            status.current.as_ref().map(|token| token.revision),
            status.previous.as_ref().map(|token| token.revision),
        )
    }

    /// In seconds from the start.
    pub fn grace_end(&self) -> Option<i64> {
        Some((self.status().previous.as_ref()?.grace_ends_at? - start()).num_seconds())
    }

    /// Each entry as `<revision> <cause> <outcome>`.
    pub fn history(&self) -> Vec<String> {
        self.status()
            .history
            .iter()
            .map(|record| format!("{} {} {}", record.revision, record.cause, record.outcome))
            .collect()
    }

    pub fn secret(&self, name: &str) -> Option<&StoredSecret> {
        self.world.server.secret(&key(name)).map(|secret| &**secret)
    }

    pub fn secret_names(&self) -> Vec<&str> {
        self.world.server.secrets().map(|(key, _)| key.name.as_str()).collect()
    }

    pub fn ledger_json(&self) -> Value {
        serde_json::from_slice(self.secret(LEDGER).unwrap().data["ledger.json"].expose()).unwrap()
    }

    /// The token in a Secret. Tokens are numbered from 1, as they were minted.
    pub fn token_in(&self, name: &str) -> Option<usize> {
        self.world.server.carried_by(&key(name)).map(|id| id + 1)
    }

    pub fn delivered(&self) -> Option<usize> {
        self.token_in(TARGET)
    }

    pub fn minted(&self) -> usize {
        self.world.server.tokens.len()
    }

    /// The tokens that a server accepts.
    pub fn accepted(&self) -> Vec<usize> {
        (1..=self.minted()).filter(|number| self.world.server.accepts(number - 1)).collect()
    }
}

impl Drop for Scenario {
    fn drop(&mut self) {
        assert!(
            std::thread::panicking() || self.unused_faults.is_empty(),
            "never used: {:?}",
            self.unused_faults
        );
    }
}
