//! A Java method: its name, its source file and its lines.

use std::ops::Range;
use std::rc::Rc;

use stallscope_types::Language;

use super::stream::Stream;
use super::vm_structs::VmStructs;
use crate::{Frame, Function, Memory};

const HAS_LINES: u16 = 1;
const LONGEST_LINE_TABLE: u64 = 64 << 10;
const LONGEST_SYMBOL: u16 = 4096;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Method {
    function: Rc<Function>,
    /// Where its bytecode is.
    pub(super) bytecode: Range<u64>,
    /// The index in that at which each line starts, in order.
    lines: Vec<(u32, u32)>,
}

impl Method {
    pub(super) fn read(memory: &dyn Memory, structs: &VmStructs, version: u32, address: u64) -> Option<Self> {
        let (header_bytes, address) =
            (structs.size("ConstMethod")?, memory.pointer(address, structs.field("Method::_constMethod")?)?);
        let header = memory.fields(address, header_bytes)?;
        let pool = header.word(structs.field("ConstMethod::_constants")?)?;
        let class = memory.pointer(pool, structs.field("ConstantPool::_pool_holder")?)?;
        let constant = |index: u16| {
            let entry = memory.pointer(pool, structs.size("ConstantPool")? + 8 * u64::from(index));
            // JDK 8 marks some entries in their lowest bit.
            symbol(memory, structs, entry.filter(|_| index != 0)? & !1)
        };
        let [name, signature] = ["ConstMethod::_name_index", "ConstMethod::_signature_index"]
            .map(|field| constant(header.u16(structs.field(field)?)?));
        let class_name = symbol(memory, structs, memory.pointer(class, structs.field("Klass::_name")?)?)?;
        let file = match structs.field("ConstantPool::_source_file_name_index") {
            Some(field) => memory.u16(pool, field),
            None => memory.u16(class, structs.field("InstanceKlass::_source_file_name_index")?),
        };

        let start = address.checked_add(header_bytes)?;
        let end = start.checked_add(header.u16(structs.field("ConstMethod::_code_size")?)?.into())?;
        let flags = header.u16(structs.either("ConstMethod::_flags", "ConstMethod::_flags._flags")?)?;
        let bytes = 8 * u64::from(header.u32(structs.field("ConstMethod::_constMethod_size")?)?);
        let table = (flags & HAS_LINES != 0)
            .then(|| memory.fields(end, bytes.checked_sub(end - address)?.min(LONGEST_LINE_TABLE)));
        let lines = table.flatten().map(|table| lines(Stream::new(&table.0, version))).unwrap_or_default();

        let class_name = stable_name(&class_name);
        let file = match (file.and_then(constant), class_name.rsplit_once('/')) {
            (Some(file), Some((package, _))) => format!("{package}/{file}"),
            (Some(file), None) => file,
            (None, _) => format!("{class_name}.class"),
        };
        let names = [file, format!("{}.{}", class_name.replace('/', "."), name?), parameters(&signature?)?];
        let first_line = lines.first().map_or(0, |(_, line)| *line);
        Some(Self { function: Function::new(Language::Java, names, first_line), bytecode: start..end, lines })
    }

    /// Its frame at the bytecode with this index, if that is known.
    pub(super) fn frame(&self, index: Option<u32>) -> Frame {
        let line = |index| self.lines[..self.lines.partition_point(|(start, _)| *start <= index)].last();
        Frame::At(Rc::clone(&self.function), index.and_then(line).map_or(0, |(_, line)| *line))
    }
}

fn symbol(memory: &dyn Memory, structs: &VmStructs, address: u64) -> Option<String> {
    let length = memory
        .u16(address, structs.field("Symbol::_length")?)
        .filter(|it| (1..=LONGEST_SYMBOL).contains(it))?;
    let bytes = memory.fields(address.checked_add(structs.field("Symbol::_body")?)?, length)?;
    Some(String::from_utf8_lossy(&bytes.0).into_owned())
}

/// Each entry has the growth of the index and of the line: in five bits and three, or after 255 as two numbers.
fn lines(mut table: Stream<'_>) -> Vec<(u32, u32)> {
    let (mut index, mut line) = (0u32, 0u32);
    let entry = || {
        let growth = match table.byte()? {
            0 => return None,
            255 => (table.signed()?, table.signed()?),
            both => (i32::from(both >> 3), i32::from(both & 7)),
        };
        (index, line) = (index.wrapping_add_signed(growth.0), line.wrapping_add_signed(growth.1));
        Some((index, line))
    };
    let mut lines = Vec::from_iter(std::iter::from_fn(entry));
    lines.sort_by_key(|(index, _)| *index);
    lines
}

/// The name of a class without the address and the number that one which the JVM has generated gets in each run.
fn stable_name(class: &str) -> &str {
    const LAMBDA: &str = "$$Lambda";
    let end = class.find(LAMBDA).map(|at| at + LAMBDA.len()).or_else(|| class.find("+0x"));
    &class[..end.unwrap_or(class.len())]
}

/// `(int, String[])` for the descriptor `(I[Ljava/lang/String;)V`.
fn parameters(descriptor: &str) -> Option<String> {
    let (mut rest, mut all) = (descriptor.strip_prefix('(')?.split_once(')')?.0, Vec::new());
    while !rest.is_empty() {
        let element = rest.trim_start_matches('[');
        let dimensions = "[]".repeat(rest.len() - element.len());
        let (name, after) = match element.split_at_checked(1)? {
            ("L", class) => {
                class.split_once(';').and_then(|(path, after)| Some((path.rsplit('/').next()?, after)))?
            }
            (letter, after) => {
                let names = ["byte", "char", "double", "float", "int", "long", "short", "boolean"];
                (names["BCDFIJSZ".find(letter)?], after)
            }
        };
        all.push(format!("{name}{dimensions}"));
        rest = after;
    }
    Some(format!("({})", all.join(", ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_as_the_source_has_them_and_the_same_in_each_run() {
        assert_eq!(
            parameters("(I[[JLjava/util/Map$Entry;Z)V").unwrap(),
            "(int, long[][], Map$Entry, boolean)"
        );
        assert_eq!(["(Q)V", "(La", "([)V"].map(parameters), [None, None, None]);
        let classes =
            ["a/B$$Lambda$14+0x0000000800c01200", "a/B$$Lambda$3", "a/LambdaForm$MH+0x00007f", "a/B$1"];
        assert_eq!(classes.map(stable_name), ["a/B$$Lambda", "a/B$$Lambda", "a/LambdaForm$MH", "a/B$1"]);
    }
}
