//! Running `tokenrotor rbac` and `tokenrotor preflight` on a manifest.

use serde_json::Value;

use super::Lab;
use crate::{Output, eventually};

impl Lab<'_> {
    /// Applies what `tokenrotor rbac` prints for this manifest, and returns it.
    pub fn grant_least(&self, manifest: &Value) -> Vec<Value> {
        let rbac =
            self.cli(&format!("rbac -f - --operator {}", self.operator_user), manifest.to_string()).ok();
        self.plane.kubectl(&["apply", "-f", "-"], &rbac).ok();
        serde_saphyr::from_multiple(&rbac).unwrap()
    }

    pub fn preflight(&self, manifest: &Value) -> Output {
        self.cli(&format!("preflight -f - --operator {}", self.operator_user), manifest.to_string())
    }

    /// Repeats the preflight until it ends with this code and says this, since RBAC changes take a moment.
    #[track_caller]
    pub fn preflight_says(&self, manifest: &Value, code: i32, expected: &str) -> String {
        let mut tries = 0;
        eventually("the preflight", || {
            let output = self.preflight(manifest);
            tries += 1;
            let is_as_expected = output.code == Some(code) && output.stdout.contains(expected);
            assert!(is_as_expected || tries < 20, "expected {code} and {expected:?}: {output:#?}");
            is_as_expected.then_some(output.stdout)
        })
    }
}
