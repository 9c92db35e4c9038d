//! What to change about a contended line.

use super::contention::bytes;
use super::{Line, Use, Verdict};

/// Data beside truly shared bytes is worth moving if it has one in this many of the line's samples.
const UNRELATED_PART: u64 = 10;

/// What must be moved onto different cache lines.
#[derive(Debug, PartialEq, Eq)]
enum Separation<'a> {
    /// The elements of this array.
    Elements(&'a str),
    /// Objects of this type, which pointers lead to.
    Objects(&'a str),
    /// These two.
    Pair(&'a str, &'a str),
}

/// Where two paths such as `shards[1].slots[0].count` and `shards[1].slots[1].count` diverge.
fn separation<'a>(one: &'a str, other: &'a str) -> Separation<'a> {
    let starts = |path: &'a str| path.match_indices(['.', '[']).map(|(at, _)| at).chain([path.len()]);
    let common = starts(one)
        .zip(starts(other))
        .take_while(|(a, b)| one[..*a] == other[..*b])
        .last()
        .map_or(0, |(at, _)| at);
    // An array that the two do not have in common moves as a whole.
    let member = |path: &'a str| &path[..path[common..].find('[').map_or(path.len(), |at| common + at)];
    match one.split_once("[]") {
        _ if one[common..].starts_with('[') && other[common..].starts_with('[') => {
            Separation::Elements(&one[..common])
        }
        _ if one != other => Separation::Pair(member(one), member(other)),
        Some((array, _)) if array.contains('.') => Separation::Elements(array),
        _ => Separation::Objects(one.split(['.', '[']).next().unwrap_or_default()),
    }
}

fn name(used: &Use<'_>) -> String {
    used.variable.as_ref().map_or(format!("the data at +{:#x}", used.offset), |name| format!("`{name}`"))
}

/// The busiest use of bytes that no two threads exchange.
fn unrelated_use<'u>(uses: &'u [Use<'_>]) -> Option<&'u Use<'u>> {
    let place = |used: &Use<'_>| bytes(used.offset, used.size);
    let all: u64 = uses.iter().map(|used| used.samples).sum();
    let is_exchanged = |used: &Use<'_>| {
        uses.iter().any(|other| {
            other.thread.key() != used.thread.key()
                && place(other) & place(used) != 0
                && (used.direction.writes() || other.direction.writes())
        })
    };
    uses.iter()
        .filter(|used| UNRELATED_PART * used.samples > all && !is_exchanged(used))
        .max_by_key(|used| used.samples)
}

pub(super) fn fix(line: &Line<'_>, line_size: u64) -> String {
    let (uses, Some([writer, other])) = (&line.uses, line.worst()) else { return String::new() };
    if line.verdict == Verdict::TrueSharing {
        let beside = unrelated_use(uses)
            .filter(|used| name(used) != name(writer))
            .map(|used| format!(" Also move {} to another line: it is held up for no reason.", name(used)));
        return format!(
            "The threads all need {}, so padding it will not help. Touch it less often: work in batches, split the data among the threads, or for a counter keep one for each thread.{}",
            name(writer),
            beside.unwrap_or_default()
        );
    }
    let (rust, c) =
        (format!("a wrapper type with `#[repr(align({line_size}))]`"), format!("`alignas({line_size})`"));
    let language = writer.site.line.and_then(|line| line.file.rsplit('.').next());
    let means = match language {
        Some("rs") => rust,
        Some("go") => format!("a field `_ [{line_size}]byte` on each side"),
        Some("java" | "kt" | "scala") => {
            format!(
                "{line_size} bytes of padding (unused elements or fields, or `@Contended` and -XX:-RestrictContended)"
            )
        }
        Some(_) => c,
        None => format!("{c} in C and C++, or in Rust {rust}"),
    };
    let each = |what: String| {
        format!(
            "Give each {what} a cache line of its own, in a type that has {means}. Or have each thread work on a local copy, and store that once."
        )
    };
    let both = |one: String, other: String| {
        format!("Put {one} and {other} on different cache lines, with {means} on each.")
    };
    let [one, another] = line.names();
    let separation = one.zip(another).map(|(one, other)| separation(one, other));
    let aligned = match language {
        Some("rs") => format!("give their type `#[repr(align({line_size}))]`, which `Box` and `Arc` follow"),
        _ => format!(
            "allocate each with `aligned_alloc({line_size}, SIZE)`, with SIZE a multiple of {line_size}. `malloc` ignores a type's `alignas({line_size})`, but from C++17 on `new` follows it"
        ),
    };
    let apart = format!("Have each thread allocate its own, or {aligned}.");
    let may_be_blocks = ["[heap]", "[anonymous]"].contains(&line.mapping)
        && !matches!(language, Some("go" | "java" | "kt" | "scala"))
        && line.is_between_blocks.is_none();
    let is_one_type =
        one.zip(another).map(|names| <[_; 2]>::from(names).map(|name| name.split(['.', '[']).next()));
    let usual = match separation {
        _ if line.is_between_blocks == Some(true) => {
            return format!(
                "These are different heap blocks, which the allocator has put side by side. {apart}"
            );
        }
        Some(Separation::Elements(array)) => return each(format!("element of `{array}`")),
        Some(Separation::Objects(kind)) => each(format!("`{kind}`")),
        Some(Separation::Pair(one, other)) => both(format!("`{one}`"), format!("`{other}`")),
        None => both(name(writer), name(other)),
    };
    let are_members = one != another && is_one_type.is_some_and(|[one, other]| one == other);
    match may_be_blocks && !are_members && one.is_none_or(|name| !name.contains("[]")) {
        true => format!(
            "{usual} They may be different heap blocks side by side, which `record --heap -m` would show. If so: {apart}"
        ),
        false => usual,
    }
}

#[cfg(test)]
mod tests {
    use super::Separation::{Elements, Objects, Pair};
    use super::*;

    #[test]
    fn the_fix_names_the_place_where_two_paths_part() {
        for (one, other, expected) in [
            ("stats.hits", "stats.hits_2", Pair("stats.hits", "stats.hits_2")),
            ("left", "right", Pair("left", "right")),
            ("slots[2].count", "slots[3].id", Elements("slots")),
            ("shards[1].slots[0]", "shards[1].slots[1]", Elements("shards[1].slots")),
            ("text.a[8]", "text.b[8]", Pair("text.a", "text.b")),
            ("Pool.slots[].count", "Pool.slots[].count", Elements("Pool.slots")),
            ("long[]", "long[]", Objects("long")),
            ("Slot.count", "Slot.count", Objects("Slot")),
        ] {
            assert_eq!(separation(one, other), expected, "{one} {other}");
        }
    }
}
