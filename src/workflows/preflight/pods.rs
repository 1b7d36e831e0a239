//! Whether the workloads that use a rotation's targets will get each new token.

use super::result::{Check, CheckResult};
use crate::{
    cluster::Cluster,
    rotation::Manifest,
    text::some_of,
    workflows::{Error, Grade, workloads},
};

/// Says nothing of a target that no workload uses in a way that matters.
pub(super) async fn check(
    home: &Cluster,
    Manifest { spec, .. }: &Manifest,
) -> Result<Vec<CheckResult>, Error> {
    let targets = Vec::from_iter(spec.targets.iter().filter(|_| !spec.feeds_hub));
    let mut checks = Vec::new();
    let mut fault = None;
    for ((target, _), restarts) in targets.iter().zip(workloads::restarts(home, &targets).await) {
        if !restarts.automatic.is_empty() {
            let verb = if restarts.automatic.len() == 1 { "is" } else { "are" };
            let cause = format!(
                "{} {verb} restarted when Secret {target} gets a new token",
                some_of(&restarts.automatic)
            );
            checks.push(CheckResult::new(Check::Pods, Grade::Passed, cause));
        }
        checks.extend(
            restarts.warning.map(|warning| CheckResult::warned(Check::Pods, Grade::Warning, warning)),
        );
        fault = fault.or(restarts.fault);
    }
    checks.extend(fault.map(|fault| CheckResult::not_made(Check::Pods, fault)).transpose()?);
    Ok(checks)
}
