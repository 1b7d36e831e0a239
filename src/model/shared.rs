//! States that are cheap to copy and to tell apart.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    ops::Deref,
    rc::Rc,
};

pub fn fingerprint(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// A value that is hashed once, however many states hold it.
#[derive(Clone)]
pub struct Shared<T>(Rc<T>, u64);

impl<T: Clone + Hash> Shared<T> {
    pub fn new(value: T) -> Self {
        let hash = fingerprint(&value);
        Self(Rc::new(value), hash)
    }

    pub fn edit<R>(&mut self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = change(Rc::make_mut(&mut self.0));
        self.1 = fingerprint(&*self.0);
        result
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> Hash for Shared<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.1);
    }
}
