//! How a workflow tells its caller what it is doing.

/// No method can fail, since output that cannot be written must not stop a workflow between two changes.
pub trait Progress: Send + Sync {
    /// Something was done on a cluster, which is named as in `the hub https://k8s.example.com`.
    fn did(&self, cluster: &str, what: &str);

    fn warn(&self, text: &str);

    fn note(&self, text: &str);

    /// What is being waited for. Each call replaces the one before, and `None` ends the wait.
    fn waiting(&self, what: Option<&str>);
}

/// Reports a wait until it is dropped, so the report also ends if the wait is cancelled.
pub struct Waiting<'a>(&'a dyn Progress);

impl<'a> Waiting<'a> {
    pub fn start(progress: &'a dyn Progress, what: &str) -> Self {
        progress.waiting(Some(what));
        Self(progress)
    }

    /// For a wait that reports its obstacles itself.
    pub fn unreported(progress: &'a dyn Progress) -> Self {
        Self(progress)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.waiting(None);
    }
}
