//! The operator's process, and its log.

use serde_json::Value;

use crate::{Process, eventually};

/// A running operator. It logs at `trace`, and every test ends by finding no token in that log.
pub struct Operator(pub Process);

impl Operator {
    pub fn records(&self) -> Vec<Value> {
        self.0.log().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    pub fn audit_records(&self) -> Vec<Value> {
        self.records().into_iter().filter(|record| record["event"].is_string()).collect()
    }

    /// Each reconcile runs a preflight.
    pub fn reconciles(&self) -> usize {
        self.0.log().matches(r#""step":"run the preflight""#).count()
    }

    /// Waits until this many whole reconciles have begun and ended.
    pub fn await_reconciles(&self, count: usize) {
        let before = self.reconciles();
        eventually("more reconciles", || (self.reconciles() > before + count).then_some(()));
    }

    /// Waits until it watches Secrets and ServiceAccounts.
    pub fn await_watches(&self) {
        let has_begun = |log: String| {
            ["watching secrets", "watching serviceaccounts"].iter().all(|line| log.contains(line))
        };
        eventually("the watches", || has_begun(self.0.log()).then_some(()));
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        let log = self.0.log();
        if !std::thread::panicking() {
            assert_no_token(&log);
        } else if !has_token(&log) {
            let lines: Vec<&str> = log.lines().filter(|line| !line.contains(r#""level":"TRACE""#)).collect();
            eprintln!("The operator's last words:\n{}", lines[lines.len().saturating_sub(40)..].join("\n"));
        }
    }
}

/// Every token starts with `{"alg"` in base64; the second form is that of a Secret's data.
fn has_token(text: &str) -> bool {
    text.contains("eyJhbGci") || text.contains("ZXlKaGJHY2")
}

#[track_caller]
pub fn assert_no_token(text: &str) {
    assert!(!has_token(text), "a token has leaked");
}
