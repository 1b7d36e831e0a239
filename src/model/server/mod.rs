//! Two API servers on one store: Secrets, one ServiceAccount, one rotation, and tokens.

mod pods;
mod pushes;
mod restore;
mod secrets;
mod tokens;

use std::{collections::BTreeMap, sync::Arc};

use chrono::TimeDelta;
use serde_json::json;

use self::tokens::Minted;
pub use self::{pods::Deployment, pushes::Pusher, restore::Etcd, tokens::token};
use super::{Call, CallKind, Fence, remote::OtherCluster, rotation_key, shared::Shared};
use crate::{
    api::{
        Slot, TokenRotationSpec,
        names::{ObjectKey, RotationNames},
    },
    controller::reads::Read,
    delivery::{Endpoints, Owner, StoredSecret},
    evidence::{self, Review},
    fault::Fault,
    rbac::rights::{self, Purpose},
    rotation::{
        Reason, Reply, Rotation, Step, ValidSpec,
        checks::{
            confirmation::PushSecret,
            preflight::{Account, Preflight},
        },
        spec::issuer::Issuer,
    },
    time::Time,
};

pub fn start() -> Time {
    "2030-01-01T00:00:00Z".parse().unwrap()
}

#[derive(Clone, Hash)]
pub struct Server {
    pub now: Time,
    pub spec: Shared<TokenRotationSpec>,
    pub rotation: Option<Shared<Arc<Rotation>>>,
    pub account: Option<Account>,
    pub remote: Option<OtherCluster>,
    pub push_secret: Option<PushSecret>,
    /// Absent if a test answers for the PushSecret by hand.
    pub pusher: Option<Pusher>,
    pub deployment: Option<Deployment>,
    pub quirks: Shared<Quirks>,
    pub tokens: Shared<Vec<Minted>>,
    /// Each name counts its own versions, so that writes to different Secrets commute.
    secrets: Shared<BTreeMap<ObjectKey, (u32, Option<Shared<StoredSecret>>)>>,
    pub without: Option<Fence>,
}

#[derive(Clone, Default, Hash)]
pub struct Quirks {
    /// These calls get this HTTP status.
    pub failing: Vec<(CallKind, u16)>,
    /// Rights that access reviews deny, as they are printed.
    pub denied: Vec<&'static str>,
    pub longest_lifetime: Option<TimeDelta>,
    /// What every review says, whatever the token.
    pub answer: Option<evidence::Answer>,
    /// A gateway answers 401 to every ServiceAccount token.
    pub has_gateway: bool,
    pub refuses_token_reviews: bool,
    /// The tokens before this one were signed with a key that is gone.
    pub first_with_the_key: usize,
    pub ignores_binding: bool,
    pub has_slow_pod_lists: bool,
    pub endpoints: Arc<Endpoints>,
}

#[derive(Clone, Hash)]
pub enum Answer {
    Rotation(Option<Shared<Arc<Rotation>>>),
    Secret(Option<Shared<StoredSecret>>),
    PushSecret(Option<PushSecret>),
    Reply(Box<Reply>),
    StatusWritten,
    Failed(Fault),
}

pub fn fault(status: u16) -> Fault {
    Fault::answered(status, format!("HTTP {status}"))
}

impl Server {
    pub fn new(spec: TokenRotationSpec) -> Self {
        let rotation = Rotation {
            owner: Owner::new(rotation_key(), "rotation-1"),
            uid: "rotation-1".into(),
            issuer: Issuer::parse(&rotation_key(), &json!(spec).to_string()),
            set: None,
            version: "1".into(),
            generation: 1,
            created_at: None,
            membership: None,
            is_deleted: false,
            orphans_its_secrets: false,
            finalizers: Vec::new(),
            requests: BTreeMap::new(),
            requesters: BTreeMap::new(),
            signatures: BTreeMap::new(),
            asked_end: spec.ends_at,
            spec: ValidSpec::new(&rotation_key(), spec.clone()),
            status: Default::default(),
        };
        let mut server = Self {
            now: start(),
            remote: spec.remote.as_ref().map(|_| OtherCluster::default()),
            spec: Shared::new(spec),
            rotation: Some(Shared::new(Arc::new(rotation))),
            account: None,
            push_secret: None,
            pusher: None,
            deployment: None,
            quirks: Shared::new(Quirks::default()),
            tokens: Shared::new(Vec::new()),
            secrets: Shared::new(BTreeMap::new()),
            without: None,
        };
        server.account = Some(Account { uid: Some("account-1".into()), consent: server.consent() });
        server
    }

    fn names<'a>(&self, key: &'a ObjectKey) -> RotationNames<'a> {
        match self.remote {
            Some(_) => RotationNames::remote(key, super::remote::HUB, &key.namespace, None),
            None => RotationNames::local(key),
        }
    }

    pub fn consent(&self) -> String {
        self.names(&rotation_key()).consent()
    }

    /// Like [`super::key`], but a slot's name stands for the marker wherever that is.
    pub fn key(&self, name: &str) -> ObjectKey {
        match name {
            super::SLOT_A => self.names(&rotation_key()).marker(Slot::A),
            super::SLOT_B => self.names(&rotation_key()).marker(Slot::B),
            _ => super::key(name),
        }
    }

    /// Another cluster answers at the remote's address. The old one lives on, with its markers and tokens.
    pub fn swap_cluster(&mut self) {
        let had_marker: Vec<bool> = (0..self.tokens.len()).map(|id| self.has_marker(id)).collect();
        self.tokens.edit(|tokens| {
            tokens
                .iter_mut()
                .zip(had_marker)
                .for_each(|(minted, stands)| minted.marker_elsewhere = Some(stands));
        });
        for key in [super::SLOT_A, super::SLOT_B].map(|slot| self.key(slot)) {
            self.secrets.edit(|secrets| secrets.entry(key).or_default().1 = None);
        }
        self.remote.iter_mut().for_each(|remote| remote.swaps += 1);
        self.account.iter_mut().flat_map(|account| &mut account.uid).for_each(|uid| *uid += "'");
    }

    fn linked_rotation(&self) -> Option<Shared<Arc<Rotation>>> {
        let (Some(remote), Some(rotation)) = (&self.remote, &self.rotation) else {
            return self.rotation.clone();
        };
        if remote.is_missing {
            return Some(Shared::new(Arc::new(
                rotation.unavailable_because(Reason::RemoteClusterNotFound.because("gone")),
            )));
        }
        Some(Shared::new(Arc::new(rotation.linked(remote.link()))))
    }

    pub fn answer(&mut self, call: &Call) -> Answer {
        if let Some((_, status)) = self.quirks.failing.iter().find(|(kind, _)| call.is(*kind)) {
            return Answer::Failed(fault(*status));
        }
        if self.remote.as_ref().is_some_and(|remote| remote.misses(call)) {
            return Answer::Failed(Fault::unanswered("no answer"));
        }
        let answer = match call {
            Call::GetRotation => Ok(Answer::Rotation(self.linked_rotation())),
            Call::Read(Read::Secret(key) | Read::Marker(_, key)) => {
                Ok(Answer::Secret(self.secret(key).cloned()))
            }
            Call::Read(Read::PushSecret(_)) => Ok(Answer::PushSecret(self.push_secret.clone())),
            Call::Run { rotation, step, cached_account } => self
                .run(rotation, (**step).clone(), cached_account.clone())
                .map(|reply| Answer::Reply(Box::new(reply))),
            Call::WriteStatus { version, status } => self
                .write_rotation(version, |rotation| rotation.status = (**status).clone())
                .map(|_| Answer::StatusWritten),
        };
        answer.unwrap_or_else(Answer::Failed)
    }

    fn run(
        &mut self,
        rotation: &Rotation,
        step: Step,
        cached_account: Option<Account>,
    ) -> Result<Reply, Fault> {
        let ledger_key = rotation.key().ledger();
        Ok(match step {
            Step::KeepLedger(ledger) => Reply::LedgerKept(ledger),
            Step::Preflight { spec, is_for_a_mint } => {
                Reply::Preflight(self.preflight(&spec, cached_account.filter(|_| !is_for_a_mint)))
            }
            Step::SetFinalizers(finalizers) => {
                let version = self.write_rotation(&rotation.version, |rotation| {
                    rotation.finalizers.clone_from(&finalizers)
                })?;
                Reply::FinalizersSet { finalizers, version }
            }
            Step::WriteLedger { ledger, version, patch } => Reply::LedgerWritten {
                ledger,
                secret: self.write(&ledger_key, version, &patch, Some(Fence::LedgerVersion))?,
            },
            Step::CreateMarker { slot, patch } => Reply::MarkerCreated {
                slot,
                secret: self.write(&rotation.marker(slot).unwrap(), None, &patch, None)?,
            },
            Step::WriteTarget { key, version, patch } => Reply::TargetWritten {
                secret: self.write(&key, version, &patch, Some(Fence::TargetVersion))?,
                key,
            },
            Step::DeleteLedger { uid } => {
                self.delete_if(&ledger_key, &uid, None).map(|_| Reply::LedgerDeleted { uid })?
            }
            Step::DeleteMarker(marker) => {
                let held = self.delete_if(
                    &rotation.marker(marker.slot).unwrap(),
                    marker.uid_to_delete()?,
                    Some(Fence::MarkerUid),
                )?;
                Reply::MarkerDeleted { marker, held }
            }
            Step::SealMarker { slot, version, patch } => Reply::MarkerSealed {
                slot,
                secret: self.write(&rotation.marker(slot).unwrap(), Some(version), &patch, None)?,
            },
            Step::ClearMarker { marker, version } => {
                let key = rotation.marker(marker.slot).unwrap();
                if self.secret(&key).is_some_and(|it| it.version != version) {
                    return Err(fault(409));
                }
                Reply::MarkerDeleted {
                    held: self.delete_if(&key, marker.uid_to_delete()?, Some(Fence::MarkerUid))?,
                    marker,
                }
            }
            Step::AskRight(right) => {
                Reply::RightAnswered(Some(!self.quirks.denied.contains(&&*right.to_string())))
            }
            Step::DeleteTarget { key, uid } => {
                Reply::TargetDeleted { held: self.delete_if(&key, &uid, None)?, key, uid }
            }
            Step::Mint(request) => Reply::Minted { token: self.mint(&request)?, request },
            Step::Check(credential) => Reply::Checked(self.review(Review::check(&credential), &credential)?),
            Step::Probe { revision, credential } => {
                Reply::Probed { revision, review: self.review(Review::probe(&credential), &credential)? }
            }
            Step::Nudge { target, nudge, version, .. } => {
                let push = self.push_secret.as_mut().ok_or(fault(404))?;
                if push.version != version {
                    return Err(fault(409));
                }
                push.nudge = Some(nudge.clone());
                Reply::Nudged { target, nudge, push_secret: push.clone() }
            }
            Step::Pods(step) => Reply::Pods(self.run_pod_step(step)?),
        })
    }

    fn preflight(&self, spec: &ValidSpec, cached_account: Option<Account>) -> Preflight {
        let mut missing = Vec::new();
        if !self.quirks.denied.is_empty() {
            missing = rights::needed(self.names(&rotation_key()), spec);
            missing.retain(|(right, purpose)| {
                *purpose != Purpose::Serve && self.quirks.denied.contains(&right.to_string().as_str())
            });
        }
        Preflight {
            is_account_cached: cached_account.is_some(),
            account: Ok(cached_account.or_else(|| self.account.clone())),
            missing,
            webhook: None,
            endpoints: self.quirks.endpoints.clone(),
        }
    }

    fn enforces(&self, fence: Option<Fence>) -> bool {
        fence.is_none() || fence != self.without
    }

    fn write_rotation(&mut self, version: &str, change: impl FnOnce(&mut Rotation)) -> Result<String, Fault> {
        let stored = self.rotation.as_ref().ok_or(fault(404))?;
        if stored.version != version && self.enforces(Some(Fence::RotationVersion)) {
            return Err(fault(409));
        }
        Ok(self.edit_rotation(change))
    }

    /// Returns its resourceVersion, which a write that changes nothing leaves as it is.
    pub fn edit_rotation(&mut self, change: impl FnOnce(&mut Rotation)) -> String {
        let Some(stored) = &self.rotation else { return String::new() };
        let mut rotation = Rotation::clone(stored);
        change(&mut rotation);
        if rotation != ***stored {
            rotation.version = (rotation.version.parse::<u32>().unwrap() + 1).to_string();
        }
        let version = rotation.version.clone();
        let remains = !rotation.is_deleted || !rotation.finalizers.is_empty();
        self.rotation = remains.then(|| Shared::new(Arc::new(rotation)));
        version
    }

    pub fn edit_spec(&mut self, change: impl FnOnce(&mut TokenRotationSpec)) {
        self.spec.edit(change);
        let spec = ValidSpec::new(&rotation_key(), (*self.spec).clone());
        let end = self.spec.ends_at;
        self.edit_rotation(|rotation| {
            (rotation.spec, rotation.asked_end, rotation.generation) = (spec, end, rotation.generation + 1);
        });
    }

    /// The targets that the spec lists.
    pub fn targets(&self) -> impl Iterator<Item = &ObjectKey> {
        self.rotation
            .iter()
            .flat_map(|rotation| &rotation.spec)
            .flat_map(|spec| &spec.targets)
            .map(|(key, _)| key)
    }
}
