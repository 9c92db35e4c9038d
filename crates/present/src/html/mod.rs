//! A report as one web page, which loads nothing.
//!
//! Its script is the modules in `page/`, each inlined through an import map. Its data is compressed JSON in
//! base64, so no name from the target appears in the markup at all. `page/data.js` has the types of that data.

mod comparison;
mod paths;
mod report;

use std::io::{self, BufWriter, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;
use serde_json::{Map, Value};

pub use comparison::comparison;
pub use report::report;

macro_rules! modules {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../page/", $name, ".js")))),*] };
}

const MODULES: &[(&str, &str)] = &modules![
    "comparison",
    "data",
    "dom",
    "findings",
    "flame",
    "format",
    "functions",
    "gpu",
    "latency",
    "main",
    "memory",
    "quality",
    "report",
    "table",
    "timeline",
    "tree"
];

/// A column of numbers as the count of bytes in each, and then each of those bytes for all of them in turn.
/// Like bytes compress well together, and this takes a quarter less room than digits do.
fn planes(column: &[i64]) -> Vec<u8> {
    let unsigned = || column.iter().map(|value| (value << 1 ^ value >> 63).cast_unsigned());
    let width = unsigned().max().map_or(0, |most| (u64::BITS - most.leading_zeros()).div_ceil(8));
    [width as u8]
        .into_iter()
        .chain((0..width).flat_map(|byte| unsigned().map(move |value| (value >> (8 * byte)) as u8)))
        .collect()
}

/// `columns` follow the JSON, after a newline.
fn write(out: &mut dyn Write, data: &impl Serialize, columns: &[Vec<i64>]) -> io::Result<()> {
    let mut packed = BufWriter::new(GzEncoder::new(Vec::new(), Compression::default()));
    serde_json::to_writer(&mut packed, data)?;
    writeln!(packed)?;
    columns.iter().try_for_each(|column| packed.write_all(&planes(column)))?;
    let inline = |(name, source): &(&str, &str)| {
        (
            format!("page/{name}.js"),
            format!("data:text/javascript;base64,{}", BASE64_STANDARD.encode(source)).into(),
        )
    };
    let imports = Value::from_iter([("imports", MODULES.iter().map(inline).collect::<Map<_, _>>())]);
    let page = include_str!("../../page/page.html")
        .replace("@STYLE@", include_str!("../../page/style.css"))
        .replace("@IMPORTS@", &imports.to_string())
        .replace("@DATA@", &BASE64_STANDARD.encode(packed.into_inner()?.finish()?));
    out.write_all(page.as_bytes())
}
