//! The signals that would otherwise end this process before it has deleted its marker.

use std::{fs, io, thread};

use signal_hook::{
    consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2},
    iterator::{SignalsInfo, exfiltrator::WithOrigin},
    low_level::siginfo::Origin,
};
use tokio::sync::mpsc;

use crate::workflows::Progress;

/// These ask a program to end.
const STOPS: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

/// Unlike tokio's signals, these say who sent them.
pub struct Signals(mpsc::UnboundedReceiver<Origin>);

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let caught = STOPS.into_iter().chain([SIGUSR1, SIGUSR2, SIGCHLD]);
        let mut signals =
            SignalsInfo::<WithOrigin>::new(caught.filter(|&signal| signal != SIGHUP || !is_under_nohup()))?;
        let (sender, receiver) = mpsc::unbounded_channel();
        thread::Builder::new().spawn(move || signals.forever().for_each(|signal| _ = sender.send(signal)))?;
        Ok(Self(receiver))
    }

    pub async fn next(&mut self) -> Origin {
        match self.0.recv().await {
            Some(origin) => origin,
            None => std::future::pending().await,
        }
    }

    pub async fn next_stop(&mut self) -> i32 {
        loop {
            let Origin { signal, .. } = self.next().await;
            if STOPS.contains(&signal) {
                return signal;
            }
        }
    }

    /// One signal does not end the work, since it may have been meant for the command.
    pub async fn unless_stopped_twice<T>(
        &mut self,
        progress: &dyn Progress,
        work: impl Future<Output = T>,
    ) -> Result<T, String> {
        let stopped = async {
            self.next_stop().await;
            progress.note("The token is not yet proven dead. Interrupt again to stop waiting.");
            self.next_stop().await
        };
        tokio::select! {
            done = work => Ok(done),
            _ = stopped => Err("the wait was interrupted".to_owned()),
        }
    }
}

/// A command inherits an ignored signal only if we do not catch it. Only Linux tells without `unsafe`.
fn is_under_nohup() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored =
        status.lines().find_map(|line| u128::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & (1 << (SIGHUP - 1)) != 0)
}
