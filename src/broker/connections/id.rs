//! Naming connections, and keeping something for each.

/// Names one connection until it is released. A session is known by its connection inside the broker.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub(super) usize);

impl ConnectionId {
    /// A small number that no other open connection has.
    pub fn index(self) -> usize {
        self.0
    }

    /// The first ids, for the tests of a part alone.
    #[cfg(test)]
    pub(crate) fn first<const N: usize>() -> [Self; N] {
        std::array::from_fn(Self)
    }
}

/// A map from connections, which costs no hashing. An id is used again, so an entry must go when its session does.
pub struct ByConnection<T>(Vec<Option<T>>);

impl<T> Default for ByConnection<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> ByConnection<T> {
    pub fn get(&self, id: ConnectionId) -> Option<&T> {
        self.0.get(id.0)?.as_ref()
    }

    pub fn get_mut(&mut self, id: ConnectionId) -> Option<&mut T> {
        self.0.get_mut(id.0)?.as_mut()
    }

    pub fn insert(&mut self, id: ConnectionId, value: T) {
        if self.0.len() <= id.0 {
            self.0.resize_with(id.0 + 1, || None);
        }
        self.0[id.0] = Some(value);
    }

    pub fn remove(&mut self, id: ConnectionId) -> Option<T> {
        self.0.get_mut(id.0)?.take()
    }

    pub fn iter(&self) -> impl Iterator<Item = (ConnectionId, &T)> {
        let slots = self.0.iter().enumerate();
        slots.filter_map(|(index, slot)| Some((ConnectionId(index), slot.as_ref()?)))
    }
}
