//! What hubs have on a remote cluster. Joining makes it, and leaving deletes it.

mod account;
pub mod markers;
pub mod policy;
