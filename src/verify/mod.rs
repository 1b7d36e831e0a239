//! Lets an admission webhook check who is calling it (KEP-6060).
//!
//! A [`Verifier`] accepts a ServiceAccount token that the cluster signed for this webhook's audience
//! and bound to its [`Webhook`] configuration. The token identifies a [`Caller`], who may ask about the
//! one API group that it attests. [`Verifier::layer`] puts these checks before an HTTP handler, and
//! [`Verifier::verify`] applies them to a bare token.
//!
//! ```no_run
//! # #[cfg(feature = "operator")]
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! use axum::{Extension, Json, Router, extract::DefaultBodyLimit, routing::post};
//! use kube::core::{
//!     DynamicObject,
//!     admission::{AdmissionResponse, AdmissionReview},
//! };
//! use tokenrotor::verify::{Caller, Verifier, Webhook};
//!
//! type Review = AdmissionReview<DynamicObject>;
//!
//! async fn validate(Extension(caller): Extension<Caller>, Json(review): Json<Review>) -> Json<Review> {
//!     println!("called by {}", caller.username());
//!     let response = match &review.request {
//!         Some(request) => AdmissionResponse::from(request),
//!         None => AdmissionResponse::invalid("the review has no request"),
//!     };
//!     Json(Review { types: review.types, request: None, response: Some(response) })
//! }
//!
//! let verifier = Verifier::builder("https://policy.example.svc:443/validate", Webhook::validating("policy"))
//!     .connect(kube::Client::try_default().await?)
//!     .await?;
//! let app: Router = Router::new()
//!     .route("/validate", post(validate))
//!     .route_layer(verifier.layer())
//!     // The verifier limits the body. axum's own limit would refuse the update of a large object.
//!     .route_layer(DefaultBodyLimit::disable());
//! # Ok(())
//! # }
//! ```

mod admission;
mod api_server;
mod caller;
mod error;
mod key_cache;
mod keys;
mod layer;
mod policy;
mod quoted;
#[cfg(test)]
mod tests;
mod verifier;
mod webhook;

pub use caller::Caller;
pub use error::{Error, ErrorKind};
pub use layer::{Verify, VerifyLayer};
pub use verifier::{Builder, Verifier};
pub use webhook::Webhook;
