//! What the metrics say of an admission policy.

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum PolicyState {
    Enforced,
    Absent,
    /// The operator may not look.
    Forbidden,
    /// The API server did not say.
    Unknown,
}

impl PolicyState {
    pub const LABELS: [(Self, &str); 4] = [
        (Self::Enforced, "enforced"),
        (Self::Absent, "absent"),
        (Self::Forbidden, "forbidden"),
        (Self::Unknown, "unknown"),
    ];
}
