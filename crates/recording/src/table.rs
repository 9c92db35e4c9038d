//! Typed positions in the tables of a recording.

use std::hash::Hash;
use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// A position in one kind of [`Table`].
pub trait Id: Copy {
    /// The id of the entry at `index`.
    fn at(index: usize) -> Self;
    /// Its position.
    fn index(self) -> usize;
}

/// Declares a type of [`Id`].
#[macro_export]
macro_rules! id {
    ($(#[$attribute:meta])* $visibility:vis $name:ident) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        $visibility struct $name(u32);

        impl $crate::Id for $name {
            fn at(index: usize) -> Self {
                Self(index as u32)
            }

            fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}

macro_rules! stored_ids {
    ($($name:ident: $doc:literal,)*) => {
        $(id!(#[doc = $doc] #[derive(Serialize, Deserialize)] pub $name);)*
    };
}

stored_ids! {
    EventId: "Refers to an event.",
    ThreadId: "Refers to a thread under one of its names.",
    ModuleId: "Refers to a module.",
    FrameId: "Refers to a frame.",
    StackId: "Refers to a stack.",
    RegionId: "Refers to a static variable or a mapping.",
    TracedId: "Refers to a function of a trace.",
    TextId: "Refers to a name or a path.",
    MissId: "Refers to the account of a missing name.",
}

/// A list that is indexed by its own type of id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Table<I, T> {
    entries: Vec<T>,
    id: PhantomData<I>,
}

impl<I: Id, T> Table<I, T> {
    /// Adds an entry at the end.
    pub fn push(&mut self, entry: T) -> I {
        self.entries.push(entry);
        I::at(self.entries.len() - 1)
    }

    /// The entry for `id`, which may come from a file and so be out of range.
    pub fn get(&self, id: I) -> Option<&T> {
        self.entries.get(id.index())
    }

    /// The entries with their ids, in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (I, &T)> + ExactSizeIterator {
        self.entries.iter().enumerate().map(|(index, entry)| (I::at(index), entry))
    }

    /// The entries, in order.
    pub fn values(&self) -> &[T] {
        &self.entries
    }

    /// The entries, in order.
    pub fn values_mut(&mut self) -> &mut [T] {
        &mut self.entries
    }

    /// A table with the same ids.
    pub fn map<U>(&self, convert: impl FnMut(&T) -> U) -> Table<I, U> {
        self.entries.iter().map(convert).collect()
    }
}

impl<I, T> Default for Table<I, T> {
    fn default() -> Self {
        Self { entries: Vec::new(), id: PhantomData }
    }
}

impl<I, T> FromIterator<T> for Table<I, T> {
    fn from_iter<Entries: IntoIterator<Item = T>>(entries: Entries) -> Self {
        Self { entries: entries.into_iter().collect(), id: PhantomData }
    }
}

impl<I: Id, T> Index<I> for Table<I, T> {
    type Output = T;

    fn index(&self, id: I) -> &T {
        &self.entries[id.index()]
    }
}

impl<I: Id, T> IndexMut<I> for Table<I, T> {
    fn index_mut(&mut self, id: I) -> &mut T {
        &mut self.entries[id.index()]
    }
}

/// A table in which equal entries share an id.
#[derive(Clone, Debug)]
pub(crate) struct Interner<I, T> {
    pub(crate) table: Table<I, T>,
    ids: FxHashMap<T, I>,
}

impl<I, T> Default for Interner<I, T> {
    fn default() -> Self {
        Self { table: Table::default(), ids: FxHashMap::default() }
    }
}

impl<I: Id, T: Hash + Eq> Interner<I, T> {
    pub(crate) fn intern<Key>(&mut self, key: &Key) -> I
    where
        Key: Hash + Eq + ToOwned<Owned = T> + ?Sized,
        T: std::borrow::Borrow<Key>,
    {
        if let Some(id) = self.ids.get(key) {
            return *id;
        }
        let id = self.table.push(key.to_owned());
        self.ids.insert(key.to_owned(), id);
        id
    }
}

/// The entries that a table has gained since it was last written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Appended<I, T> {
    first: I,
    entries: Vec<T>,
}

impl<I: Id, T> Default for Appended<I, T> {
    fn default() -> Self {
        Self { first: I::at(0), entries: Vec::new() }
    }
}

impl<I: Id, T> Appended<I, T> {
    /// Adds an entry at the end.
    pub fn push(&mut self, entry: T) -> I {
        self.entries.push(entry);
        I::at(self.first.index() + self.entries.len() - 1)
    }

    /// The entries with their ids, in order.
    pub fn iter(&self) -> impl Iterator<Item = (I, &T)> {
        self.entries.iter().enumerate().map(|(index, entry)| (I::at(self.first.index() + index), entry))
    }

    pub(crate) fn values_mut(&mut self) -> &mut [T] {
        &mut self.entries
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(crate) fn map<U>(self, convert: impl FnMut(T) -> U) -> Appended<I, U> {
        Appended { first: self.first, entries: self.entries.into_iter().map(convert).collect() }
    }

    /// Removes the entries. Later ones are numbered on from them.
    pub(crate) fn take(&mut self) -> Self {
        let next = Self { first: I::at(self.first.index() + self.entries.len()), entries: Vec::new() };
        std::mem::replace(self, next)
    }
}

/// Translates the ids of one segment into those of the merged recording. An id that was never
/// defined, because its chunk is damaged, becomes zero, where each table keeps a placeholder.
#[derive(Clone, Debug, Default)]
pub(crate) struct IdMap<I> {
    /// The first id of each unbroken run, and what each of its ids becomes. Only damage makes a second run.
    runs: Vec<(usize, Vec<I>)>,
}

impl<I: Id> IdMap<I> {
    /// Ids must be defined in rising order; others are ignored.
    pub(crate) fn define(&mut self, local: I, merged: I) {
        match self.runs.last_mut() {
            Some((first, run)) if local.index() < *first + run.len() => {}
            Some((first, run)) if local.index() == *first + run.len() => run.push(merged),
            _ => self.runs.push((local.index(), vec![merged])),
        }
    }

    pub(crate) fn get(&self, local: I) -> I {
        let run = self.runs[..self.runs.partition_point(|(first, _)| *first <= local.index())].last();
        run.and_then(|(first, run)| run.get(local.index() - first)).copied().unwrap_or(I::at(0))
    }

    /// What the defined ids become.
    pub(crate) fn values(&self) -> impl Iterator<Item = I> {
        self.runs.iter().flat_map(|(_, run)| run).copied()
    }
}

/// The number of a module in its whole pass, by which it is recognised from one segment to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ModuleSerial(pub u64);
