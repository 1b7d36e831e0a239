//! How one thing turned out.

/// From the best to the worst.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, serde::Serialize)]
pub enum Grade {
    Passed,
    Warning,
    Failed,
}
