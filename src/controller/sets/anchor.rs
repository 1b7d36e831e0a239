//! The calls for a set's [`Anchor`].

use crate::{
    api::TokenRotationSet,
    cluster::{Cluster, Collection},
    fault::Fault,
    hub::set::{Anchor, Obstacle, Set},
};

/// Makes the anchor, or gives it to the set. That of a deleted set is only read.
pub async fn keep(home: &Cluster, set: &Set) -> Result<Result<Anchor, Obstacle>, Fault> {
    let key = set.key.anchor();
    let stored = home.read_secret(&key).await?;
    let found = Anchor::of(set, stored.as_ref());
    if set.is_deleted || matches!(found, Ok(Anchor::Owned) | Err(_)) {
        return Ok(found);
    }
    if found == Ok(Anchor::Released) {
        confirm_it_lives(home, set).await?;
    }
    home.write_secret(&key, stored.as_ref().map(|it| &*it.version), &Anchor::patch(set)).await?;
    Ok(Ok(Anchor::Owned))
}

/// Fails if the watch has yet to bring the set's deletion, since taking the anchor back would undo `--cascade=orphan`.
/// The operator may list sets, but not get one.
async fn confirm_it_lives(home: &Cluster, set: &Set) -> Result<(), Fault> {
    let mut lives = false;
    let take = |stored: Set| lives |= stored.uid == set.uid && !stored.is_deleted;
    home.list_each(&Collection::of::<TokenRotationSet>(Some(&set.key.namespace)), take).await?;
    if lives { Ok(()) } else { Err(Fault::unanswered("the watch has not reported its deletion yet")) }
}

/// After `--cascade=orphan`, the garbage collector would leave it.
pub async fn delete(home: &Cluster, set: &Set) -> Result<(), Fault> {
    let key = set.key.anchor();
    match home.read_secret(&key).await?.filter(|stored| Anchor::of(set, Some(stored)).is_ok()) {
        Some(stored) => home.delete_secret(&key, &stored.uid).await.map(drop),
        None => Ok(()),
    }
}
