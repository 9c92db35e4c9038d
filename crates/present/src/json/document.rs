//! A view for programs, whose last list may be too long to hold.

use std::borrow::Cow;
use std::cell::Cell;
use std::io::{self, BufWriter, Write};

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::Value;

/// A view as one JSON object.
pub struct Document<'a> {
    /// The object. A list that is made as it is written is empty here.
    pub value: Value,
    /// The key of the list that CSV has by default.
    pub main_table: &'static str,
    pub(crate) long: Option<LongList<'a>>,
}

/// A list of flat objects with the same keys.
pub(crate) struct LongList<'a> {
    pub(crate) name: &'static str,
    pub(crate) keys: Vec<&'static str>,
    pub(crate) rows: Box<dyn Iterator<Item = Vec<Field<'a>>> + 'a>,
}

/// A value in a row of a [`LongList`]. Building a [`Value`] for each row would take several times as long as writing it.
#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Field<'a> {
    Null,
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    Text(Cow<'a, str>),
}

impl From<u64> for Field<'_> {
    fn from(number: u64) -> Self {
        Self::Unsigned(number)
    }
}

impl<'a> From<&'a str> for Field<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.into())
    }
}

struct Row<'r, 'a>(&'r [&'static str], Vec<Field<'a>>);

impl Serialize for Row<'_, '_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().zip(&self.1))
    }
}

/// Serde takes values by reference, and an iterator can be used only once.
struct Once<Rows>(Cell<Option<Rows>>);

impl<Rows: Iterator<Item: Serialize>> Serialize for Once<Rows> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.take().into_iter().flatten())
    }
}

impl<'a> Document<'a> {
    /// A document that is held whole.
    pub fn new(value: Value, main_table: &'static str) -> Self {
        Self { value, main_table, long: None }
    }

    /// Adds a last list, whose rows are made as they are written.
    pub(crate) fn with_rows(
        mut self,
        name: &'static str,
        keys: Vec<&'static str>,
        rows: impl Iterator<Item = Vec<Field<'a>>> + 'a,
    ) -> Self {
        self.value[name] = Value::Array(Vec::new());
        Self { long: Some(LongList { name, keys, rows: Box::new(rows) }), ..self }
    }

    /// Writes one object and a newline.
    pub fn write(self, out: &mut dyn Write) -> io::Result<()> {
        let Some(LongList { name, keys, rows }) = self.long else { return super::write(out, &self.value) };
        // The serializer writes a few bytes at a time, which is slow through a trait object.
        let mut out = BufWriter::with_capacity(128 << 10, out);
        let mut serializer = serde_json::Serializer::pretty(&mut out);
        let mut object = serializer.serialize_map(None)?;
        for (key, value) in self.value.as_object().into_iter().flatten().filter(|(key, _)| *key != name) {
            object.serialize_entry(key, value)?;
        }
        object.serialize_entry(name, &Once(Some(rows.map(|fields| Row(&keys, fields))).into()))?;
        object.end()?;
        writeln!(out)?;
        out.flush()
    }
}
