//! Carries out the steps that the plan asks for, each on the cluster that it is about.

use super::{Clock, Home, Issuer, Subject};
use crate::{
    api::names::RotationNames,
    fault::Fault,
    rbac::rights::{self, Purpose},
    rotation::{
        Reply, Rotation, Step, ValidSpec,
        checks::preflight::{Account, Preflight},
    },
};

#[derive(Clone, Copy)]
pub struct StepRunner<'a> {
    pub home: &'a Home,
    pub issuer: &'a Issuer,
    pub rotation: &'a Rotation,
    /// The clock that the reconcile goes by.
    pub clock: Clock,
}

impl<'a> StepRunner<'a> {
    pub async fn run(self, step: Step, cached_account: Option<&Account>) -> Result<Reply, Fault> {
        let Self { home, issuer, rotation, .. } = self;
        Ok(match step {
            Step::Preflight { spec, is_for_a_mint } => {
                Reply::Preflight(self.preflight(&spec, cached_account.filter(|_| !is_for_a_mint)).await?)
            }
            Step::SetFinalizers(finalizers) => Reply::FinalizersSet {
                version: home.cluster.set_finalizers(rotation, &finalizers).await?,
                finalizers,
            },
            Step::WriteLedger { ledger, version, patch } => {
                let secret =
                    home.cluster.write_secret(&rotation.key().ledger(), version.as_deref(), &patch).await?;
                Reply::LedgerWritten { ledger, secret }
            }
            Step::KeepLedger(ledger) => Reply::LedgerKept(ledger),
            Step::DeleteLedger { uid } => {
                home.cluster.delete_secret(&rotation.key().ledger(), &uid).await?;
                Reply::LedgerDeleted { uid }
            }
            Step::CreateMarker { slot, patch } => {
                let secret = issuer.cluster.write_secret(&self.names()?.marker(slot), None, &patch).await?;
                Reply::MarkerCreated { slot, secret }
            }
            Step::DeleteMarker(marker) => {
                let held = issuer
                    .cluster
                    .delete_secret(&self.names()?.marker(marker.slot), marker.uid_to_delete()?)
                    .await?;
                Reply::MarkerDeleted { marker, held }
            }
            Step::SealMarker { slot, version, patch } => {
                let secret =
                    issuer.cluster.write_secret(&self.names()?.marker(slot), Some(&version), &patch).await?;
                Reply::MarkerSealed { slot, secret }
            }
            Step::ClearMarker { marker, version } => {
                let key = self.names()?.marker(marker.slot);
                let held =
                    issuer.cluster.delete_unchanged_secret(&key, marker.uid_to_delete()?, &version).await?;
                Reply::MarkerDeleted { marker, held }
            }
            Step::AskRight(right) => {
                Reply::RightAnswered(issuer.cluster.may(&Subject::Caller, &right).await?)
            }
            Step::Mint(request) => Reply::Minted { token: issuer.cluster.mint(&request).await?, request },
            Step::Check(credential) => Reply::Checked(issuer.cluster.check(&credential).await?),
            Step::Probe { revision, credential } => {
                Reply::Probed { revision, review: issuer.cluster.probe(&credential).await? }
            }
            Step::WriteTarget { key, version, patch } => Reply::TargetWritten {
                secret: home.cluster.write_secret(&key, version.as_deref(), &patch).await?,
                key,
            },
            Step::DeleteTarget { key, uid } => {
                Reply::TargetDeleted { held: home.cluster.delete_secret(&key, &uid).await?, key, uid }
            }
            Step::Nudge { target, push_secret, version, nudge } => Reply::Nudged {
                push_secret: home.cluster.nudge(&push_secret, &version, &nudge).await?,
                target,
                nudge,
            },
            Step::Pods(step) => {
                Reply::Pods(home.run_pod_step(step, self.clock.now() - home.cluster.now()).await?)
            }
        })
    }

    fn names(self) -> Result<RotationNames<'a>, Fault> {
        self.rotation.names().ok_or_else(|| Fault::unanswered("the rotation's RemoteCluster is not known"))
    }

    async fn preflight(self, spec: &ValidSpec, cached_account: Option<&Account>) -> Result<Preflight, Fault> {
        let Self { home, issuer, rotation, .. } = self;
        let account = match cached_account {
            Some(account) => Ok(Some(account.clone())),
            None => match issuer.cluster.read_account(&spec.service_account).await {
                Err(fault) if !fault.is_forbidden() => return Err(fault),
                found => found,
            },
        };
        let mut at_home = rights::at_home(rotation.key(), spec);
        at_home.retain(|(_, purpose)| *purpose != Purpose::Serve);
        let (missing_at_issuer, missing_at_home) =
            tokio::try_join!(issuer.missing(rights::at_issuer(self.names()?, spec)), home.missing(at_home))?;
        let webhook = match &spec.asked.webhook {
            Some(webhook) => Some(issuer.cluster.webhook_binding(webhook, &spec.service_account).await?),
            None => None,
        };
        Ok(Preflight {
            account,
            is_account_cached: cached_account.is_some(),
            missing: [missing_at_issuer, missing_at_home].concat(),
            webhook,
            endpoints: match rotation.link() {
                Some(link) => link.endpoints.clone(),
                None => home.endpoints().await?,
            },
        })
    }
}
