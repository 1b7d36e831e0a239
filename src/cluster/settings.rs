//! What every client's configuration gets.

use http::{HeaderValue, header};
use kube::{Client, Config, config::AuthInfo};

pub(super) const USER_AGENT: &str = concat!("tokenrotor/", env!("CARGO_PKG_VERSION"));

pub(super) fn with_our_settings(mut config: Config) -> Config {
    config.default_retry = false;
    config.headers = vec![(header::USER_AGENT, HeaderValue::from_static(USER_AGENT))];
    config
}

pub(super) fn without_credentials(mut config: Config) -> Config {
    config.auth_info = AuthInfo::default();
    config
}

pub(super) fn anonymous_client(config: Config) -> Result<Client, kube::Error> {
    without_credentials(config).try_into()
}
