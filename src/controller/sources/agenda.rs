//! When each cluster of one source is due a visit. A restart loses nothing here that matters: every cluster is
//! then visited once.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use crate::hub::source::{Obstacle, Reason};

const FIRST_PAUSE: Duration = Duration::from_secs(1);

/// What a visit goes by. Each part changes when the object does.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Versions {
    pub source: (i64, Option<String>),
    pub secret: Option<String>,
    pub cluster_uid: Option<String>,
    pub cluster: Option<String>,
}

pub struct Agenda {
    clusters: BTreeMap<String, Item>,
    longest_pause: Duration,
}

struct Item {
    latest: Versions,
    /// As they were when the last visit began.
    visited: Option<Versions>,
    is_under_way: bool,
    has_result: bool,
    failure: Option<Failure>,
}

struct Failure {
    obstacle: Obstacle,
    tries: u32,
    retry_at: Instant,
}

impl Item {
    /// A failed join changes the RemoteCluster itself, so after a failure such a change ends no pause.
    fn is_due(&self, now: Instant) -> bool {
        match (&self.visited, &self.failure) {
            (Some(visited), Some(failure)) => failure.retry_at <= now || self.is_declared_anew(visited),
            (visited, _) => visited.as_ref() != Some(&self.latest),
        }
    }

    fn is_declared_anew(&self, visited: &Versions) -> bool {
        let Versions { source, secret, cluster_uid, .. } = &self.latest;
        (source, secret, cluster_uid) != (&visited.source, &visited.secret, &visited.cluster_uid)
    }
}

impl Agenda {
    pub fn new(longest_pause: Duration) -> Self {
        Self { clusters: BTreeMap::new(), longest_pause }
    }

    /// Takes the source's clusters as they are now.
    pub fn update(&mut self, latest: BTreeMap<&str, Versions>) {
        self.clusters.retain(|name, item| item.is_under_way || latest.contains_key(name.as_str()));
        for (name, latest) in latest {
            match self.clusters.get_mut(name) {
                Some(item) => item.latest = latest,
                None => {
                    let item =
                        Item { latest, visited: None, is_under_way: false, has_result: false, failure: None };
                    self.clusters.insert(name.to_owned(), item);
                }
            }
        }
    }

    /// Begins visits until `most` are under way. Clusters that failed go last, and get at most half of the visits, so
    /// that dead ones do not hold up new ones.
    pub fn begin(&mut self, most: usize, now: Instant) -> Vec<String> {
        let (under_way, mut due): (Vec<_>, Vec<_>) =
            self.clusters.iter_mut().partition(|(_, it)| it.is_under_way);
        let mut retries = under_way.iter().filter(|(_, item)| item.failure.is_some()).count();
        due.retain(|(_, item)| item.is_due(now));
        due.sort_by_key(|(_, item)| (item.failure.as_ref().map(|it| it.retry_at), item.visited.is_some()));
        due.retain(|(_, item)| {
            retries += usize::from(item.failure.is_some());
            item.failure.is_none() || retries <= most.div_ceil(2)
        });
        let begin = |(name, item): (&String, &mut Item)| {
            if item.visited.as_ref().is_some_and(|visited| item.is_declared_anew(visited)) {
                item.failure.iter_mut().for_each(|failure| failure.tries = 0);
            }
            (item.visited, item.is_under_way) = (Some(item.latest.clone()), true);
            name.clone()
        };
        due.into_iter().take(most.saturating_sub(under_way.len())).map(begin).collect()
    }

    /// Returns an obstacle that the last visit did not have.
    pub fn end(&mut self, name: &str, result: Result<(), Obstacle>, now: Instant) -> Option<&Obstacle> {
        let item = self.clusters.get_mut(name)?;
        (item.is_under_way, item.has_result) = (false, true);
        let before = item.failure.take();
        let mut obstacle = result.err()?;
        let tries = before.as_ref().map_or(0, |before| before.tries).saturating_add(1);
        let is_repeated = before.as_ref().is_some_and(|before| before.obstacle.reason == obstacle.reason);
        // The words for a silence differ from try to try, and the status would follow them.
        if let Some(before) = before.filter(|_| is_repeated && obstacle.reason == Reason::Unreachable) {
            obstacle = before.obstacle;
        }
        let retry_at =
            now + FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(tries - 1)).min(self.longest_pause);
        let failure = item.failure.insert(Failure { obstacle, tries, retry_at });
        (!is_repeated).then_some(&failure.obstacle)
    }

    /// What stopped the last visit, and how many have failed in a row.
    pub fn obstacle(&self, name: &str) -> Option<(&Obstacle, u32)> {
        self.clusters.get(name)?.failure.as_ref().map(|failure| (&failure.obstacle, failure.tries))
    }

    pub fn has_seen_all(&self) -> bool {
        self.clusters.values().all(|item| item.has_result)
    }

    /// Whether a visit is under way, or waits for its turn.
    pub fn is_pending(&self, name: &str, now: Instant) -> bool {
        self.clusters.get(name).is_some_and(|item| item.is_under_way || item.is_due(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn versions(secret: &str, cluster: &str) -> Versions {
        Versions { secret: Some(secret.to_owned()), cluster: Some(cluster.to_owned()), ..Versions::default() }
    }

    #[test]
    fn a_failed_cluster_waits_longer_each_time_unless_its_secret_changes() {
        let (mut agenda, start) = (Agenda::new(Duration::from_secs(3)), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        agenda.update([("dead", versions("1", "1"))].into());
        let mut visited_at = Vec::new();
        for second in 0..10 {
            agenda.update([("dead", versions("1", &second.to_string()))].into());
            for name in agenda.begin(1, at(second)) {
                visited_at.push(second);
                agenda.end(&name, Err(Reason::Unreachable.because(second)), at(second));
            }
        }
        assert_eq!(visited_at, [0, 1, 3, 6, 9]);
        assert_eq!(agenda.obstacle("dead"), Some((&Reason::Unreachable.because(0), 5)));

        agenda.update([("dead", versions("2", "9")), ("new", versions("1", "1"))].into());
        assert_eq!(agenda.begin(2, at(9)), ["new", "dead"]);
    }

    #[test]
    fn clusters_that_failed_leave_half_of_the_visits_to_others() {
        let (mut agenda, now) = (Agenda::new(Duration::ZERO), Instant::now());
        agenda.update(["a", "b", "c", "d"].map(|name| (name, versions("1", "1"))).into());
        for name in agenda.begin(4, now) {
            agenda.end(&name, Err(Reason::Unreachable.because("")), now);
        }
        assert_eq!((agenda.begin(4, now).len(), agenda.begin(4, now).len()), (2, 0));
    }

    #[test]
    fn a_cluster_is_visited_once_for_each_change() {
        let (mut agenda, now) = (Agenda::new(Duration::from_secs(3)), Instant::now());
        let mut visits = |cluster| {
            agenda.update([("prod", versions("1", cluster))].into());
            let begun = agenda.begin(1, now);
            assert_eq!(agenda.begin(1, now), [""; 0], "one visit at a time");
            agenda.end("prod", Ok(()), now);
            begun.len()
        };
        assert_eq!(["1", "1", "2", "2"].map(&mut visits), [1, 0, 1, 0]);
    }
}
