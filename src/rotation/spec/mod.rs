//! What a TokenRotation asks for: the parsed object, its valid spec, its windows and who made its requests.

mod attribution;
mod claim;
pub mod issuer;
mod linked;
pub mod remote;
mod rotation;
mod valid;
mod windows;

pub use self::{
    attribution::Attribution,
    issuer::RemoteRef,
    rotation::Rotation,
    valid::{DEFAULT_LIFETIME, ValidSpec},
    windows::{Opening, Window, Windows},
};
