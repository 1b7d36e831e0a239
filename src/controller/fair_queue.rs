//! A queue in which tenants take turns, however many items each has put in.

use std::collections::BTreeMap;

/// An item's place in the queue.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Ticket(u64);

pub struct FairQueue<T, V> {
    /// The tenants that have items, in the order of their next turns.
    turns: BTreeMap<Ticket, T>,
    lines: BTreeMap<T, Line<V>>,
    len: usize,
    tickets_issued: u64,
}

/// One tenant's items, oldest first.
struct Line<V> {
    turn: Ticket,
    items: BTreeMap<Ticket, V>,
}

impl<T, V> Default for FairQueue<T, V> {
    fn default() -> Self {
        Self { turns: BTreeMap::new(), lines: BTreeMap::new(), len: 0, tickets_issued: 0 }
    }
}

impl<T: Clone + Ord, V> FairQueue<T, V> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn len_of(&self, tenant: &T) -> usize {
        self.lines.get(tenant).map_or(0, |line| line.items.len())
    }

    pub fn push(&mut self, tenant: &T, item: V) -> Ticket {
        let ticket = self.issue_ticket();
        let line = self.lines.entry(tenant.clone()).or_insert_with(|| {
            self.turns.insert(ticket, tenant.clone());
            Line { turn: ticket, items: BTreeMap::new() }
        });
        line.items.insert(ticket, item);
        self.len += 1;
        ticket
    }

    /// The oldest item of the first tenant that may be served. That tenant's next turn is the last.
    pub fn pop(&mut self, may_be_served: impl Fn(&T) -> bool) -> Option<(T, V)> {
        let tenant = self.turns.values().find(|tenant| may_be_served(tenant))?.clone();
        let last_turn = self.issue_ticket();
        let line = self.lines.get_mut(&tenant)?;
        self.turns.remove(&std::mem::replace(&mut line.turn, last_turn));
        self.turns.insert(last_turn, tenant.clone());
        let oldest = *line.items.keys().next()?;
        self.remove(&tenant, oldest).map(|item| (tenant, item))
    }

    /// Takes out the oldest item of the tenant that has the most.
    pub fn shed(&mut self) -> Option<V> {
        let (tenant, line) = self.lines.iter().max_by_key(|(_, line)| line.items.len())?;
        self.remove(&tenant.clone(), *line.items.keys().next()?)
    }

    pub fn remove(&mut self, tenant: &T, ticket: Ticket) -> Option<V> {
        let line = self.lines.get_mut(tenant)?;
        let item = line.items.remove(&ticket)?;
        self.len -= 1;
        if line.items.is_empty() {
            self.turns.remove(&line.turn);
            self.lines.remove(tenant);
        }
        Some(item)
    }

    fn issue_ticket(&mut self) -> Ticket {
        self.tickets_issued += 1;
        Ticket(self.tickets_issued)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queue(items: &str) -> FairQueue<char, &str> {
        let mut queue = FairQueue::default();
        for item in items.split(' ') {
            queue.push(&item.chars().next().unwrap(), item);
        }
        queue
    }

    fn drained(mut queue: FairQueue<char, &str>) -> String {
        std::iter::from_fn(|| Some(queue.pop(|_| true)?.1)).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn tenants_take_turns_and_each_keeps_its_order() {
        assert_eq!(drained(queue("a1 a2 a3 b1 c1 b2")), "a1 b1 c1 a2 b2 a3");
    }

    #[test]
    fn a_tenant_that_cannot_be_served_keeps_its_turn_and_holds_up_nobody() {
        let mut queue = queue("a1 b1 b2");
        assert_eq!(queue.pop(|tenant| *tenant != 'a'), Some(('b', "b1")));
        assert_eq!(drained(queue), "a1 b2");
    }

    #[test]
    fn only_the_tenant_with_the_most_items_loses_one() {
        let mut queue = queue("a1 b1 b2 c1");
        assert_eq!((queue.shed(), queue.len()), (Some("b1"), 3));
        assert_eq!(drained(queue), "a1 b2 c1");
    }
}
