//! Lets a hub rotate the tokens of another cluster, mends its credential, or adopts the cluster after a restore.
//!
//! [`Join::prepare`] changes nothing, and every step of [`Join::run`] can be repeated.

mod adoption;
mod connect;
mod credential;
mod gateway;
mod prepare;
mod run;

pub use prepare::Join;
pub use run::{JoinOutcome, Joined};

/// The operator runs its work in spawned tasks, so this must compile.
#[cfg(test)]
fn _can_be_spawned(
    request: &crate::hub::join::Request,
    operator: &crate::rbac::Principal,
    handle: super::ClusterHandle<'_>,
    waiter: super::wait::Waiter<'_>,
) -> impl Send {
    async move {
        Join::prepare(request, operator, handle, handle, waiter).await?.run(std::future::pending()).await
    }
}
