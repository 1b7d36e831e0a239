//! An exhaustive search of every history with up to so many events.
//!
//! From each state, the course without faults is followed to its rest, and each event is tried at each
//! point of it. So every state is held against the safety promises and shown to converge.

use std::{
    collections::{HashMap, HashSet},
    fmt,
};

use super::{Event, Violation, World};

/// Several times the longest honest course.
const MAX_COURSE: usize = 1000;

pub struct Search<'a> {
    events: &'a [Event],
    /// The most events that were left to spend in each state.
    seen: HashMap<u64, usize>,
    /// The history so far. `None` is a step of the course.
    trail: Vec<Option<Event>>,
}

#[derive(Debug)]
pub struct Counterexample {
    pub violation: Violation,
    pub story: Vec<String>,
}

/// Returns the number of states.
pub fn search(start: &World, events: &[Event], budget: usize) -> Result<usize, Counterexample> {
    let mut search = Search { events, seen: HashMap::new(), trail: Vec::new() };
    // By rising budgets, so that a counterexample has as few events as it can.
    match (0..=budget).try_for_each(|budget| search.explore(start.clone(), budget)) {
        Ok(()) => Ok(search.seen.len()),
        Err(violation) => Err(Counterexample { violation, story: tell(start.clone(), &search.trail) }),
    }
}

/// Follows one history, in which each event comes after so many steps, and then the course to its rest.
pub fn follow(start: &World, history: &[(usize, Event)]) -> Result<(), Counterexample> {
    let mut search = Search { events: &[], seen: HashMap::new(), trail: Vec::new() };
    let mut world = start.clone();
    let mut run = || {
        for &(steps, event) in history {
            for _ in 0..steps {
                search.trail.push(None);
                world.advance()?;
            }
            if world.allows(event) {
                search.trail.push(Some(event));
                world.suffer(event)?;
            }
        }
        search.explore(world.clone(), 0)
    };
    run().map_err(|violation| Counterexample { violation, story: tell(start.clone(), &search.trail) })
}

impl fmt::Display for Counterexample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:\n{}", self.violation, self.story.join("\n"))
    }
}

impl Search<'_> {
    fn explore(&mut self, mut world: World, budget: usize) -> Result<(), Violation> {
        let depth = self.trail.len();
        let mut course = HashSet::new();
        loop {
            let state = world.fingerprint();
            if !course.insert(state) || course.len() > MAX_COURSE {
                return Err("P8: it never comes to rest".into());
            }
            if self.seen.get(&state).is_some_and(|&left| left >= budget) {
                break;
            }
            self.seen.insert(state, budget);
            for &event in self.events {
                if budget > 0 && world.allows(event) && world.would_notice(event) {
                    let mut next = world.clone();
                    self.trail.push(Some(event));
                    next.suffer(event)?;
                    self.explore(next, budget - 1)?;
                    self.trail.pop();
                }
            }
            self.trail.push(None);
            if !world.advance()? {
                break;
            }
        }
        self.trail.truncate(depth);
        Ok(())
    }
}

/// A trail in words. Its last step is the one that breaks a promise.
fn tell(mut world: World, trail: &[Option<Event>]) -> Vec<String> {
    let line = |step: &Option<Event>| {
        let call = world.next_call().map_or("(idle)".to_owned(), ToString::to_string);
        let (line, outcome) = match step {
            Some(event) => (format!("{event:?}, before: {call}"), world.suffer(*event)),
            None => (format!("  {call}"), world.advance().map(drop)),
        };
        outcome.map_or_else(|violation| format!("{line} <- {violation}"), |()| line.clone())
    };
    trail.iter().take(MAX_COURSE).map(line).collect()
}
