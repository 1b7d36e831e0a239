//! What a TokenRotation asks for: the parsed object, its valid spec, its windows, its end and who made its requests.

mod attribution;
mod claim;
mod end;
pub mod issuer;
mod linked;
pub mod remote;
mod rotation;
mod signature;
mod valid;
mod windows;

pub use self::{
    attribution::Attribution,
    issuer::RemoteRef,
    rotation::Rotation,
    signature::Act,
    valid::{DEFAULT_LIFETIME, ValidSpec},
    windows::{Opening, Window, Windows},
};
