//! A TokenRotationSet: which rotations it has, which template each stage has, and its status.
//!
//! A set remembers nothing about a cluster. Its rotations name it in an annotation, and its status holds the
//! template of each stage.

mod anchor;
mod draft;
mod member;
mod plan;
mod spec;
mod stages;
mod status;
#[cfg(test)]
mod tests;

pub use self::{
    anchor::Anchor,
    draft::Digests,
    member::{Member, Membership},
    plan::{Action, Change, Facts, Plan, plan},
    spec::{Set, ValidSet, label_selector},
    status::{Obstacle, Reason, no_clusters},
};
