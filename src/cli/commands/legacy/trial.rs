//! `tokenrotor legacy disable` and `enable`: a way to find a token's last users that can be taken back.

use futures::{StreamExt, stream};

use super::{plan, selection::Subjects};
use crate::{
    cli::{
        output::{self, Grade, Styled, Terminal, count},
        session::Globals,
        setup::confirm,
    },
    cluster::{Cluster, ObjectRef},
    fault::Fault,
    legacy::{LegacySecret, Occupant},
    workflows::{
        CONCURRENCY, ClusterHandle, Error,
        legacy::concerns::{self, Item},
    },
};

/// How often a change is tried while others, such as the API server noting a use, change the same Secret.
const ATTEMPTS: usize = 8;

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Switch {
    Disable,
    Enable,
}

pub async fn run(globals: &Globals, switch: Switch, subjects: Subjects) -> Result<(), Error> {
    let session = globals.connect().await?;
    let (cluster, handle) = (&session.cluster, ClusterHandle::local(&session.cluster, &Terminal));
    let verb = if switch == Switch::Disable { "disable" } else { "enable" };
    let mut chosen = subjects.fetch(&session).await?;
    chosen.must_exist(handle)?;
    let unchanged: Vec<_> = chosen.secrets.extract_if(.., |secret| switch.holds_for(secret)).collect();
    for secret in unchanged.iter().filter(|_| subjects.are_named()) {
        handle.did(format!("the token of Secret {} is already {verb}d", secret.key));
    }

    let items = if switch == Switch::Disable {
        concerns::spare(handle, subjects.are_named(), &mut chosen.secrets).await?;
        concerns::items(handle, &chosen).await
    } else {
        let state = |secret: &LegacySecret| format!("the token of {}", secret.account.name);
        chosen
            .secrets
            .iter()
            .map(|it| Item { key: it.key.clone(), state: state(it), concerns: Vec::new() })
            .collect()
    };
    if chosen.secrets.is_empty() {
        if !subjects.are_named() {
            output::note(format!(
                "There is no legacy token to {verb} {}.",
                subjects.filter().describe(&session)
            ));
        }
        return Ok(());
    }
    plan::show(&items);
    confirm(
        &format!("{verb} {} on {handle}", count(items.len(), "legacy token")),
        subjects.yes || subjects.are_named(),
    )?;

    let changes = stream::iter(&chosen.secrets).map(async |secret| {
        let result = switch.set(cluster, secret.clone()).await;
        match &result {
            Ok(()) => handle.did(format!("{verb}d the token of Secret {}", secret.key)),
            Err(fault) => {
                output::prompt(Grade::Failed.line(&format!("cannot {verb} Secret {}: {fault}", secret.key)))
            }
        }
        result.is_ok()
    });
    let results: Vec<bool> = changes.buffered(CONCURRENCY).collect().await;
    if switch == Switch::Disable && results.contains(&true) {
        let disabled = chosen.secrets.iter().zip(&results).filter(|(_, is_done)| **is_done);
        let names: Vec<String> = disabled.map(|(secret, _)| secret.key.to_string()).collect();
        let advice = [
            "The API server refuses a disabled token within 10 s, and `tokenrotor legacy list` shows whether anyone".to_owned(),
            "tries it. It is not dead yet. To take this back at once:".to_owned(),
            format!("  tokenrotor legacy enable {}{}", names.join(" "), globals.connection.as_flags("")),
        ];
        output::print(&advice.into_iter().map(Styled::line).collect())?;
    }
    Error::unless(!results.contains(&false))
}

impl Switch {
    fn holds_for(self, secret: &LegacySecret) -> bool {
        secret.is_disabled == (self == Self::Disable)
    }

    async fn set(self, cluster: &Cluster, mut secret: LegacySecret) -> Result<(), Fault> {
        let (object, mut attempts) = (ObjectRef::core("Secret", &secret.key), 1..ATTEMPTS);
        while !self.holds_for(&secret) {
            let patch = match self {
                Self::Disable => secret.disabling_patch(cluster.now().date_naive()),
                Self::Enable => secret.enabling_patch(),
            };
            let conflict = match cluster.patch_object(&object, &patch).await {
                Err(fault) if fault.is_conflict() && attempts.next().is_some() => fault,
                result => return result,
            };
            match cluster.read_occupant(&secret.key).await? {
                Some(Occupant::Legacy(latest)) if latest.uid == secret.uid => secret = *latest,
                _ => return Err(conflict),
            }
        }
        Ok(())
    }
}
