//! Names that are made to exhaust the stack, the memory or the time.

use stallscope_demangle::{LONGEST_NAME, demangle};

/// The substitution for the candidate with this index.
fn substitution(index: u32) -> String {
    let digit = |value| char::from_digit(value % 36, 36).unwrap_or('0').to_ascii_uppercase();
    index
        .checked_sub(1)
        .map_or("S_".into(), |n| format!("S{}{}{}_", digit(n / 1296), digit(n / 36), digit(n)))
}

#[test]
fn deep_nesting_fits_a_small_stack() {
    let nested = |start: &str, open: &str, middle: &str, close: &str| {
        [3, 100, 250, 500, 1000, 50_000].map(|n| [start, &open.repeat(n), middle, &close.repeat(n)].concat())
    };
    let names = [
        nested("_Z1f", "P", "i", ""),
        nested("_Z1f", "1AI", "i", "E"),
        nested("_Z1f", "N1AI", "i", "EE"),
        nested("_Z1f", "PF", "v", "vE"),
        nested("_Z1f", "Dp", "i", ""),
        nested("_Z1f", "Ul", "v", "E_"),
        nested("_Z1fA", "ng", "Li1E_i", ""),
        nested("_Z1fA", "sp", "Li1E_i", ""),
        nested("_Z1fI", "J", "", "E"),
        nested("_Z1fI", "Tp", "", ""),
        nested("_Z", "Z", "1fv", "E1gv"),
        nested("_Z", "Th0_", "1fv", ""),
        nested("_ZN", "1a", "E", ""),
        nested("_R", "Nv", "C1a", "1b"),
    ];
    let run = move || names.iter().flatten().for_each(|name| drop(demangle(name)));
    std::thread::Builder::new().stack_size(1 << 20).spawn(run).unwrap().join().unwrap();
}

#[test]
fn inner_arguments_are_left_out_of_a_name_that_doubles_at_each_step() {
    let pairs: String = (1..40).map(|index| format!("S_I{0}{0}E", substitution(index))).collect();
    let found = demangle(&format!("_Z1f1PIiiE{pairs}"));
    assert_eq!(found.name, "f");
    assert!(found.parameters.contains("P<P<P<...>, P<...> >, ") && found.parameters.len() < LONGEST_NAME);
}

#[test]
fn work_that_prints_nothing_is_bounded() {
    // Each expansion of the empty pack prints the one before it twice, and then takes that back.
    let expansions: String = (0..40).map(|n| format!("DpFT_{0}{0}E", substitution(2 + 3 * n))).collect();
    let raw = format!("_Z1fIJEEvDpT_{expansions}");
    assert_eq!(demangle(&raw).name, raw);
}

#[test]
fn a_long_rust_name_is_cut() {
    let name = demangle(&format!("_ZN{}17h0123456789abcdefE", "4path".repeat(20_000))).name;
    assert!(name.starts_with("path::path") && name.ends_with("...") && name.len() <= LONGEST_NAME);
}
