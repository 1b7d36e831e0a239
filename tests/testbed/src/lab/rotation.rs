//! A rotation in the cluster: changing it, and waiting on its status.

use serde_json::{Value, json};

use super::{condition, retired, unique};
use crate::{Api, eventually};

pub struct Rotation<'a> {
    pub admin: &'a Api,
    pub path: String,
}

impl Rotation<'_> {
    pub fn get(&self) -> Option<Value> {
        self.admin.get(&self.path)
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.get().expect("the rotation exists")["status"].take()
    }

    #[track_caller]
    pub fn change(&self, spec: Value) {
        self.admin.patch(&self.path, &json!({"spec": spec})).ok();
    }

    /// Makes a request, and returns its id.
    pub fn request(&self, kind: &str) -> String {
        let id = unique("request");
        self.annotate(kind, &id);
        id
    }

    pub fn annotate(&self, kind: &str, id: &str) {
        self.admin
            .patch(&self.path, &json!({"metadata": {"annotations": {format!("tokenrotor.dev/{kind}"): id}}}))
            .ok();
    }

    /// Makes a request, and returns the status in which it has this result.
    #[track_caller]
    pub fn ask(&self, kind: &str, result: &str) -> Value {
        let id = self.request(kind);
        self.until(&format!("{kind} to be {result}"), |status| {
            status["requests"][kind]["id"] == id && status["requests"][kind]["result"] == result
        })
    }

    /// The first status of the present generation that passes. A failure shows the last one.
    #[track_caller]
    pub fn until(&self, what: &str, passes: impl Fn(&Value) -> bool) -> Value {
        let mut object = Value::Null;
        let has_passed = crate::patiently(|| {
            object = self.get().expect("the rotation exists");
            object["status"]["observedGeneration"] == object["metadata"]["generation"]
                && passes(&object["status"])
        });
        assert!(has_passed, "waited in vain for {what}: {}", object["status"]);
        object["status"].take()
    }

    #[track_caller]
    pub fn ready_at(&self, revision: i64) -> Value {
        self.until(&format!("revision {revision} to be ready"), |status| {
            status["current"]["revision"] == revision && condition(status, "Ready")["status"] == "True"
        })
    }

    /// Waits for a condition to have this reason, and returns the condition.
    #[track_caller]
    pub fn reports(&self, kind: &str, reason: &str) -> Value {
        let status = self
            .until(&format!("{kind} to say {reason}"), |status| condition(status, kind)["reason"] == reason);
        condition(&status, kind).clone()
    }

    /// Waits for a retired token to have this outcome, and returns its entry in the history.
    #[track_caller]
    pub fn outcome(&self, revision: i64, outcome: &str) -> Value {
        let status = self.until(&format!("revision {revision} to be {outcome}"), |status| {
            retired(status, revision)["outcome"] == outcome
        });
        retired(&status, revision).clone()
    }

    pub fn delete(&self) {
        self.admin.delete(&self.path).ok();
    }

    #[track_caller]
    pub fn await_gone(&self) {
        eventually("the rotation to go", || self.get().is_none().then_some(()));
    }
}
