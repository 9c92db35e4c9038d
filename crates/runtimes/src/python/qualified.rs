//! Qualified names before 3.11, where a code object has only its plain one.
//!
//! A function has the qualified name of its code, and that code has those of the functions within it among its constants.
//! A frame does not point to its function, so that is looked for from the frame's module: through classes, properties,
//! closures and the objects that decorators make. Code that is not found so keeps its plain name.

use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};
use stallscope_types::Timestamp;

use super::layout::Layout;
use super::text::text;
use crate::Memory;
use crate::memory::Fields;

/// An object is looked at again only after this long, since modules change little once they have been imported.
const SEARCH_INTERVAL: Duration = Duration::from_secs(1);
const OBJECTS_IN_A_SEARCH: usize = 20_000;
const LARGEST_CONTAINER: u64 = 4096;
const DEEPEST: u8 = 8;

const FRAME_GLOBALS: u16 = 48;
const CODE_CONSTANTS: u16 = 56;
const TYPE_NAME: u16 = 24;
const TYPE_FLAGS: u16 = 168;
const TYPE_DICT: u16 = 264;
const TYPE_DICT_OFFSET: u16 = 288;
const TYPE_CALL: u16 = 128;
const TYPE_DESCRIPTOR_GET: u16 = 272;
/// Two of the three words of a dictionary's entry.
const KEY: usize = 1;
const VALUE: usize = 2;
const IS_METACLASS: u64 = 1 << 31;
/// A function's `func_code`, `func_qualname`, `func_closure` and `func_dict`, in 3.9 and in 3.10.
const FUNCTION_FIELDS: [[u16; 4]; 2] = [[16, 104, 48, 72], [48, 40, 72, 88]];

/// A code object's file, its first line and its plain name. In a source file, those settle the qualified name.
type Key = (String, u32, String);

#[derive(Clone, Copy)]
enum Kind {
    Function,
    Class,
    /// A property, a cell or the like, which starts with so many references.
    Wrapper(u16),
    /// An object that can be called or be a class's attribute, with its dictionary at this offset.
    Decorator(u64),
    Other,
}

#[derive(Default)]
pub(super) struct QualifiedNames {
    names: FxHashMap<Key, String>,
    /// The objects that have been looked at since `since`, and the kinds of their types.
    visited: FxHashSet<u64>,
    kinds: FxHashMap<u64, Kind>,
    since: Timestamp,
}

impl QualifiedNames {
    /// The name for the code of `frame`.
    pub(super) fn of(&mut self, layout: &Layout, memory: &dyn Memory, frame: &Fields, key: Key) -> String {
        if key.0.ends_with(".py") && key.2 != "<module>" && !self.names.contains_key(&key) {
            if memory.now().since(self.since) > SEARCH_INTERVAL {
                (self.visited, self.kinds, self.since) =
                    (FxHashSet::default(), FxHashMap::default(), memory.now());
            }
            let globals = frame.word(FRAME_GLOBALS).filter(|globals| self.visited.insert(*globals));
            globals.inspect(|globals| self.search(layout, memory, *globals));
        }
        self.names.get(&key).cloned().unwrap_or(key.2)
    }

    fn search(&mut self, layout: &Layout, memory: &dyn Memory, globals: u64) {
        let mut pending =
            VecDeque::from_iter(entries(memory, globals, VALUE).into_iter().flatten().map(|it| (it, 0)));
        let mut budget = OBJECTS_IN_A_SEARCH;
        while let Some((object, depth)) = pending.pop_front().filter(|_| budget > 0) {
            budget -= 1;
            if object != 0 && depth < DEEPEST && self.visited.insert(object) {
                let found = self.look_at(layout, memory, object, &mut budget).unwrap_or_default();
                pending.extend(
                    found.into_iter().take(budget.saturating_sub(pending.len())).map(|it| (it, depth + 1)),
                );
            }
        }
    }

    /// Returns the objects that `object` leads to.
    fn look_at(
        &mut self,
        layout: &Layout,
        memory: &dyn Memory,
        object: u64,
        budget: &mut usize,
    ) -> Option<Vec<u64>> {
        let class = memory.word(object, layout.fields.object_type)?;
        match *self.kinds.entry(class).or_insert_with(|| kind_of(memory, class).unwrap_or(Kind::Other)) {
            Kind::Function => {
                let function = memory.fields(object, 112u16)?;
                let [code, name, closure, attributes] =
                    FUNCTION_FIELDS[usize::from(layout.minor == 10)].map(|at| function.word(at));
                // `functools.wraps` gives a function the name of another.
                let mut keys = entries(memory, attributes?, KEY).into_iter().flatten();
                if !keys.any(|key| text(&layout.fields, memory, key).is_some_and(|key| key == "__wrapped__"))
                {
                    self.add_code(
                        layout,
                        memory,
                        code?,
                        (&[text(&layout.fields, memory, name?)?], 0),
                        budget,
                    );
                }
                items(memory, closure?)
            }
            Kind::Class => entries(memory, memory.word(object, TYPE_DICT)?, VALUE),
            Kind::Wrapper(count) => {
                Some(memory.fields(object.checked_add(16)?, 8 * count)?.words().collect())
            }
            Kind::Decorator(offset) => entries(memory, memory.word(object, offset)?, VALUE),
            Kind::Other => None,
        }
    }

    /// Names the code object at `address` by the one of `names` that fits, and then the code within it.
    fn add_code(
        &mut self,
        layout: &Layout,
        memory: &dyn Memory,
        address: u64,
        (names, depth): (&[String], u8),
        budget: &mut usize,
    ) -> Option<()> {
        let fields = &layout.fields;
        let code = memory.fields(address, fields.code_bytes).filter(|_| depth < DEEPEST)?;
        let [file, plain] =
            [fields.code_file, fields.code_name].map(|at| text(fields, memory, code.word(at)?));
        let key = (file?, code.u32(fields.code_first_line)?, plain?);
        let mut fitting = names.iter().filter(|name| name.rsplit('.').next() == Some(&key.2));
        let name = fitting.next().filter(|_| fitting.next().is_none() && !self.names.contains_key(&key))?;
        self.names.insert(key, name.clone());

        let constants = items(memory, code.word(CODE_CONSTANTS)?)?;
        *budget = budget.checked_sub(constants.len())?;
        let is_code = |object: &u64| memory.word(*object, fields.object_type) == Some(fields.code_type);
        // The compiler puts a function's name just after its code, unless an earlier one has the same.
        let inner: Vec<usize> = (0..constants.len()).filter(|index| is_code(&constants[*index])).collect();
        let mut names: Vec<String> =
            inner.iter().filter_map(|index| text(fields, memory, *constants.get(index + 1)?)).collect();
        names.retain(|inner| inner.starts_with(name.as_str()) && inner != name);
        inner.iter().for_each(|index| {
            _ = self.add_code(layout, memory, constants[*index], (&names, depth + 1), budget)
        });
        Some(())
    }
}

fn kind_of(memory: &dyn Memory, class: u64) -> Option<Kind> {
    let fields = memory.fields(class, TYPE_DICT_OFFSET + 8)?;
    let has = |at: u16| fields.word(at).is_some_and(|word| word != 0);
    Some(match memory.c_string(fields.word(TYPE_NAME)?)?.as_str() {
        "function" => Kind::Function,
        "property" => Kind::Wrapper(3),
        "staticmethod" | "classmethod" | "cell" | "method" => Kind::Wrapper(1),
        _ if fields.word(TYPE_FLAGS)? & IS_METACLASS != 0 => Kind::Class,
        _ if has(TYPE_DICT_OFFSET) && (has(TYPE_CALL) || has(TYPE_DESCRIPTOR_GET)) => {
            Kind::Decorator(fields.word(TYPE_DICT_OFFSET)?)
        }
        _ => Kind::Other,
    })
}

fn items(memory: &dyn Memory, tuple: u64) -> Option<Vec<u64>> {
    let count = memory.word(tuple, 16u16)?.min(LARGEST_CONTAINER);
    Some(memory.fields(tuple.checked_add(24)?, 8 * count)?.words().collect())
}

/// One `part` of each entry of `dict`. Those follow a table of indices. Instances may keep their values apart.
fn entries(memory: &dyn Memory, dict: u64, part: usize) -> Option<Vec<u64>> {
    let (keys, apart) = (memory.word(dict, 32u16)?, memory.word(dict, 40u16)?);
    let (slots, count) = (memory.u32(keys, 8u16)?, memory.word(keys, 32u16)?.min(LARGEST_CONTAINER));
    if apart != 0 && part == VALUE {
        return Some(memory.fields(apart, 8 * count)?.words().collect());
    }
    let index_bytes = [1, 2].into_iter().find(|bytes| slots < 1 << (8 * bytes)).unwrap_or(4);
    let entries = memory.fields(keys.checked_add(40 + u64::from(slots) * index_bytes)?, 24 * count)?;
    Some(entries.words().skip(part).step_by(3).collect())
}
