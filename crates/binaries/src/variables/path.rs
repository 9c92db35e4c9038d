//! From a type and an offset in it to the member, as the source would spell it.

use gimli::constants as dw;

use crate::code::Displacement;
use crate::dwarf::entry::Entry;

/// Deeper than any real type. Damaged DWARF can make a type contain itself.
const MAX_DEPTH: usize = 48;
/// Types whose members are private to their library, such as locks and atomics. A path ends at them.
const OPAQUE: [&str; 22] = [
    "atomic",
    "atomic_flag",
    "__atomic_base",
    "mutex",
    "recursive_mutex",
    "timed_mutex",
    "shared_mutex",
    "condition_variable",
    "sem_t",
    "mtx_t",
    "cnd_t",
    "Atomic",
    "Cell",
    "RefCell",
    "UnsafeCell",
    "SyncUnsafeCell",
    "OnceCell",
    "Mutex",
    "RwLock",
    "Condvar",
    "sync.Mutex",
    "sync.RWMutex",
];
/// What Rust's shared pointers point to. The user's type is their last member.
const REFERENCE_COUNTED: [&str; 3] = ["ArcInner", "RcInner", "RcBox"];

/// What some data is called.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DataName {
    /// As the source would spell it, such as `slots[3].count`. Behind a pointer it starts with a type.
    pub variable: String,
    /// If it is a member of an array's element, the same from the type of those, such as `slot.count`.
    pub field: Option<String>,
}

/// The member accesses that lead from a type to one of its bytes.
#[derive(Debug, Default)]
pub(super) struct Path {
    /// Such as `.slots[3].count`.
    pub(super) text: String,
    /// Whether it ends at an atomic, a cell or a lock.
    pub(super) is_opaque: bool,
    /// The type of the elements of the last array on the way, and where in the text their members begin.
    element: Option<(String, usize)>,
}

impl Path {
    /// The name of the data that it leads to from the variable or type `root`.
    pub(super) fn name(self, root: &str) -> DataName {
        let members = self.element.filter(|(_, at)| *at < self.text.len());
        DataName {
            field: members.map(|(type_, at)| type_ + &self.text[at..]),
            variable: root.to_owned() + &self.text,
        }
    }
}

fn type_name(type_: &Entry<'_>) -> Option<String> {
    layers(type_).find_map(|layer| layer.name())
}

fn plain_name(type_: &Entry<'_>) -> String {
    type_.name().unwrap_or_default().split('<').next().unwrap_or_default().to_owned()
}

fn is_opaque(type_: &Entry<'_>) -> bool {
    let name = plain_name(type_);
    let is_rust_atomic = name.strip_prefix("Atomic").is_some_and(|kind| {
        matches!(kind.trim_end_matches(char::is_numeric), "U" | "I" | "Usize" | "Isize" | "Bool" | "Ptr")
    });
    type_.tag() == dw::DW_TAG_atomic_type
        || OPAQUE.contains(&name.as_str())
        || is_rust_atomic
        || name.starts_with("pthread_")
        || name.starts_with("sync/atomic.")
}

/// A type, and then what each of its other names and qualifiers stands for.
fn layers<'a>(type_: &Entry<'a>) -> impl Iterator<Item = Entry<'a>> + use<'a> {
    let is_alias = |type_: &Entry<'_>| {
        matches!(
            type_.tag(),
            dw::DW_TAG_typedef
                | dw::DW_TAG_const_type
                | dw::DW_TAG_volatile_type
                | dw::DW_TAG_restrict_type
                | dw::DW_TAG_atomic_type
        )
    };
    std::iter::successors(Some(type_.clone()), move |type_| is_alias(type_).then(|| type_.type_())?)
        .take(MAX_DEPTH)
}

fn is_pointer(type_: &Entry<'_>) -> bool {
    matches!(
        type_.tag(),
        dw::DW_TAG_pointer_type | dw::DW_TAG_reference_type | dw::DW_TAG_rvalue_reference_type
    )
}

/// The length of each dimension; `None` for an array that is left open.
fn dimensions(array: &Entry<'_>) -> Vec<Option<u64>> {
    let length = |range: &Entry<'_>| {
        range.number(dw::DW_AT_count).or_else(|| range.number(dw::DW_AT_upper_bound)?.checked_add(1))
    };
    array.children().iter().filter(|child| child.tag() == dw::DW_TAG_subrange_type).map(length).collect()
}

pub(super) fn size(type_: &Entry<'_>) -> Option<u64> {
    let (mut type_, mut count) = (layers(type_).last()?, 1u64);
    for _ in 0..MAX_DEPTH {
        if type_.tag() != dw::DW_TAG_array_type {
            return type_.number(dw::DW_AT_byte_size).or(is_pointer(&type_).then_some(8))?.checked_mul(count);
        }
        count = dimensions(&type_).into_iter().try_fold(count, |count, length| count.checked_mul(length?))?;
        type_ = layers(&type_.type_()?).last()?;
    }
    None
}

/// The member that holds byte `offset`, and where in it that byte is.
fn member<'a>(type_: &Entry<'a>, offset: u64) -> Option<(Entry<'a>, u64)> {
    let members = type_.children().into_iter().filter(|child| {
        matches!(child.tag(), dw::DW_TAG_member | dw::DW_TAG_inheritance)
            && !child.raw.has_attr(dw::DW_AT_declaration)
    });
    let holding = members.filter_map(|member| {
        let bit_field = member.number(dw::DW_AT_data_bit_offset).map(|bits| bits / 8);
        let start = member.number(dw::DW_AT_data_member_location).or(bit_field).unwrap_or(0);
        let (inside, size) = (offset.checked_sub(start)?, size(&member.type_()?));
        size.is_none_or(|size| inside < size).then_some((member, inside, size))
    });
    // An empty base class claims the first byte too. Of a union's members the first is as good as any.
    let is_union = type_.tag() == dw::DW_TAG_union_type;
    holding
        .min_by_key(|(_, inside, size)| (*inside, std::cmp::Reverse(size.filter(|_| !is_union))))
        .map(|(member, inside, _)| (member, inside))
}

/// The path to byte `offset` of `type_`. With `is_indexed` an unknown index was added to that
/// offset, so the first array on the way gets empty brackets.
pub(super) fn path(type_: &Entry<'_>, mut offset: u64, mut is_indexed: bool) -> Path {
    let (mut path, mut type_) = (Path::default(), type_.clone());
    let mut step = |path: &mut Path| {
        path.is_opaque = layers(&type_).any(|layer| is_opaque(&layer));
        let inner = layers(&type_).last().filter(|_| !path.is_opaque)?;
        if inner.tag() == dw::DW_TAG_array_type {
            type_ = inner.type_()?;
            let (lengths, element) = (dimensions(&inner), size(&type_)?);
            for dimension in 0..lengths.len() {
                let stride = lengths[dimension + 1..]
                    .iter()
                    .try_fold(element, |stride, length| stride.checked_mul((*length)?))?;
                let index = offset.checked_div(stride)?;
                path.text += &if is_indexed { "[]".to_owned() } else { format!("[{index}]") };
                offset %= stride;
            }
            (is_indexed, path.element) = (false, type_name(&type_).map(|name| (name, path.text.len())));
            return Some(());
        }
        let (member, inside) = member(&inner, offset)?;
        // Rust numbers a tuple's fields, and libraries of C++ wrap arrays in members with reserved names.
        let name = member.name().unwrap_or_default();
        match name.strip_prefix("__").filter(|digits| digits.parse::<u32>().is_ok()) {
            Some(digits) => path.text += &format!(".{digits}"),
            None if name.is_empty() || matches!(name.as_str(), "_M_elems" | "__elems_") => {}
            None if name.starts_with("_M_") => return None,
            None => path.text += &format!(".{name}"),
        }
        (type_, offset) = (member.type_()?, inside);
        Some(())
    };
    (0..MAX_DEPTH).try_for_each(|_| step(&mut path));
    path
}

/// The type that the pointer at byte `offset` of a `type_` points to. A smart pointer, a vector or
/// a closure holds one somewhere inside.
pub(super) fn pointee<'a>(type_: &Entry<'a>, mut offset: u64) -> Option<Entry<'a>> {
    let (mut type_, mut element) = (type_.clone(), None);
    for _ in 0..MAX_DEPTH {
        type_ = layers(&type_).last()?;
        if is_pointer(&type_) {
            return element.or(type_.type_()).filter(|_| offset == 0);
        } else if type_.tag() == dw::DW_TAG_array_type {
            type_ = type_.type_()?;
            offset = offset.checked_rem(size(&type_)?)?;
            continue;
        } else if plain_name(&type_) == "RawVec" {
            // Rust's vectors point to bytes.
            let parameter =
                type_.children().into_iter().find(|it| it.tag() == dw::DW_TAG_template_type_parameter);
            element = parameter.and_then(|parameter| parameter.type_());
        }
        let (member, inside) = member(&type_, offset)?;
        (type_, offset) = (member.type_()?, inside);
    }
    None
}

/// The type that the pointer points to which is loaded `from` a pointer to a `type_`.
pub(super) fn loaded_pointee<'a>(type_: &Entry<'a>, from: Displacement) -> Option<Entry<'a>> {
    let size = size(type_).filter(|size| *size > 0 && from.offset.cast_signed() >= 0)?;
    pointee(type_, from.offset % size)
}

/// The name of a `type_` that a pointer points to, and the path to `offset` bytes from there.
pub(super) fn through_pointer(
    type_: &Entry<'_>,
    Displacement { offset, is_indexed }: Displacement,
) -> Option<(String, Path)> {
    let (type_, offset) = match REFERENCE_COUNTED.contains(&plain_name(type_).as_str()) {
        true => member(type_, offset).and_then(|(member, inside)| Some((member.type_()?, inside)))?,
        false => (type_.clone(), offset),
    };
    let size = size(&type_).filter(|size| *size > 0)?;
    let mut path = path(&type_, offset % size, is_indexed);
    if offset >= size || (is_indexed && !path.text.contains("[]")) {
        // A pointer that went backwards says nothing of what lies there.
        path.text.insert_str(0, Some("[]").filter(|_| offset.cast_signed() >= 0)?);
        path.element =
            path.element.map(|(name, at)| (name, at + 2)).or(type_name(&type_).map(|name| (name, 2)));
    }
    let element = || layers(&type_).last().filter(|inner| inner.tag() == dw::DW_TAG_array_type)?.type_();
    Some((type_name(&type_).or_else(|| type_name(&element()?))?, path))
}
