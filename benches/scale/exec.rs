//! What `exec` adds to a command, beside the plain way to get a token.

use std::time::Instant;

use testbed::{fleet::Member, lab::binary, run};

use crate::{Bench, percentile, report::Target::AtMost, scaled};

impl Bench<'_> {
    /// The two take turns, so that both meet the same machine.
    pub fn exec(&mut self) {
        self.fleet.create_accounts("exec", 0..1);
        let (plane, Member { namespace, name }) = (&self.fleet.plane, Member::new("exec", 0));
        let (mut kubectl, mut exec) = (plane.kubectl_command(), binary());
        kubectl.args(["create", "token", "-n", &namespace, &name]);
        exec.env("KUBECONFIG", plane.admin_kubeconfig());
        exec.args(["exec", "-n", &namespace, "--service-account", &name, "--no-wait", "--", "true"]);
        let turn = |_| {
            let [theirs, ours] = [&mut kubectl, &mut exec].map(|command| {
                let started_at = Instant::now();
                run(command, "").ok();
                started_at.elapsed().as_secs_f64() * 1e3
            });
            (theirs, ours)
        };
        let (theirs, ours): (Vec<f64>, Vec<f64>) = (0..scaled(100)).map(turn).unzip();
        let [theirs, ours] = [theirs, ours].map(|millis| percentile(&millis, 50));
        self.report.add(
            "exec --no-wait, times kubectl create token",
            ours / theirs,
            AtMost(2.0),
            format!("median {ours:.0} ms; kubectl's {theirs:.0} ms"),
        );
    }
}
