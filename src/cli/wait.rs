//! The flag that limits a wait for the operator.

use super::output::Terminal;
use crate::{api, workflows::wait::Waiter};

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct WaitArgs {
    /// How long to wait for the operator
    #[arg(long, value_name = "DURATION", default_value = "2m")]
    timeout: api::Duration,
}

impl WaitArgs {
    pub fn waiter(self) -> Waiter<'static> {
        Waiter { timeout: self.timeout, progress: &Terminal }
    }
}
