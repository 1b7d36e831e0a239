//! `legacy list -A` on a large cluster, against kubectl. docs/performance.md has the method.

use std::process::Command;

use serde_json::json;
use testbed::{
    Identity, Run,
    fleet::{Fleet, side_by_side},
    lab::binary,
    measure,
};

const GROUP: &str = "team";
const COUNT: usize = 5000;
const ROUNDS: usize = 5;

fn main() {
    let fleet = Fleet::start();
    fill(&fleet);
    let kubeconfig =
        fleet.plane.write_kubeconfig("user", &fleet.plane.server.url, Identity::Token(&fleet.token));
    let run = |mut command: Command, words: &str| {
        let run = measure(
            command.env("KUBECONFIG", &kubeconfig).args(words.split(' ')),
            &fleet.plane.file("output"),
        );
        assert!(run.output.lines().count() > COUNT, "`{words}` has not listed them all");
        run
    };

    println!(
        "| Command | Times kubectl (target ≤ 3) | Peak memory, MiB (target ≤ 100) | Detail |\n|---|---|---|---|"
    );
    for (ours, kubectls) in [
        ("legacy list -A", "get secrets -A --field-selector type=kubernetes.io/service-account-token"),
        (
            "legacy list -A -o json",
            "get secrets -A --field-selector type=kubernetes.io/service-account-token -o json",
        ),
    ] {
        let mut rounds =
            [(); ROUNDS].map(|()| (run(fleet.plane.kubectl_command(), kubectls), run(binary(), ours)));
        let ratio = |(bare, own): &(Run, Run)| own.seconds / bare.seconds;
        rounds.sort_by(|one, other| ratio(one).total_cmp(&ratio(other)));
        let [best, median, worst] = [0, ROUNDS / 2, ROUNDS - 1].map(|index| &rounds[index]);
        let peak = rounds.iter().map(|(_, own)| own.mebibytes).fold(0.0, f64::max);
        println!(
            "| `{ours}` | {:.2} | {peak:.0} | {:.1} s against {:.1} s; the rounds went from {:.2} to {:.2} |",
            ratio(median),
            median.1.seconds,
            median.0.seconds,
            ratio(best),
            ratio(worst),
        );
    }
    let copies = run(binary(), "legacy list -A --copies");
    println!("| `legacy list -A --copies` | | {:.0} | {:.1} s |", copies.mebibytes, copies.seconds);
}

/// Each legacy Secret has an account of its own, which is the most work. They are filled in here, since the
/// token controller would take minutes.
fn fill(fleet: &Fleet) {
    fleet.create_accounts(GROUP, 0..COUNT);
    side_by_side(GROUP, 0..COUNT, |member| {
        let token = fleet.admin().mint(&member.namespace, &member.name);
        let data =
            json!({"token": token, "ca.crt": fleet.plane.authority.pem(), "namespace": member.namespace});
        let mut secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": member.metadata()});
        let mut legacy = secret.clone();
        (legacy["type"], legacy["stringData"]) = (json!("kubernetes.io/service-account-token"), data);
        legacy["metadata"]["annotations"] = json!({"kubernetes.io/service-account.name": member.name});
        fleet.admin().create(&legacy).ok();
        secret["metadata"]["name"] = json!(format!("{}-bulk", member.name));
        secret["stringData"] = json!({"bulk": "x".repeat(100_000)});
        fleet.admin().create(&secret).ok();
    });
}
