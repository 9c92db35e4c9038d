//! A view with a list that may be too long to hold.

use std::io::{self, Write};

use serde::Serializer;
use serde::ser::SerializeMap;
use serde_json::Value;

/// A view whose main list is made as it is written.
pub struct Long<Rows> {
    /// The view, with that list empty.
    pub rest: Value,
    /// The key of the list.
    pub key: &'static str,
    /// Its rows, which are flat and have the same keys.
    pub rows: Rows,
}

struct Once<Rows>(std::cell::Cell<Option<Rows>>);

impl<Rows: Iterator<Item = Value>> serde::Serialize for Once<Rows> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.take().into_iter().flatten())
    }
}

impl<Rows: Iterator<Item = Value>> Long<Rows> {
    /// Writes one object and a newline.
    pub fn write(self, out: &mut dyn Write) -> io::Result<()> {
        let mut serializer = serde_json::Serializer::pretty(&mut *out);
        let mut object = serializer.serialize_map(None)?;
        for (key, value) in self.rest.as_object().into_iter().flatten().filter(|(key, _)| *key != self.key) {
            object.serialize_entry(key, value)?;
        }
        object.serialize_entry(self.key, &Once(Some(self.rows).into()))?;
        object.end()?;
        writeln!(out)
    }
}
