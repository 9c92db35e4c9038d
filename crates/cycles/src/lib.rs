//! A test that no crate of the workspace has a cycle between sibling modules, at any level.
//!
//! A module depends on a sibling if it, or anything inside it, names something inside the sibling.
//! Names are followed through re-exports to where they are defined. A parent and its children may
//! name each other, and test code is left out. Method calls are not followed, as that needs types.

#![cfg(test)]

mod graph;
mod modules;

use std::fs;
use std::path::Path;

/// The modules of a recursive-descent parser mirror its grammar, whose rules refer to each other.
const RECURSIVE_GRAMMAR: &str = "itanium::parse::";

fn cycles_in(root_file: &Path) -> Vec<graph::Cycle> {
    graph::cycles(&modules::Modules::read(root_file))
}

#[test]
fn the_workspace_has_no_cycles_between_modules() {
    let mut checked = 0;
    let mut report = String::new();
    // Cargo runs a test in its package's directory.
    for package in fs::read_dir("..").unwrap() {
        for root_file in ["src/lib.rs", "src/main.rs"] {
            let root_file = package.as_ref().unwrap().path().join(root_file);
            if root_file.exists() {
                checked += 1;
                for cycle in cycles_in(&root_file) {
                    if !cycle.members()[0].starts_with(RECURSIVE_GRAMMAR) {
                        report += &format!("\n{}: {cycle}", root_file.display());
                    }
                }
            }
        }
    }
    assert!(checked > 1, "the workspace's crates were not found");
    assert!(report.is_empty(), "{report}");
}

/// The members of each cycle in a crate that consists of `files`.
fn members(files: &[(&str, &str)]) -> Vec<Vec<String>> {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    cycles_in(&directory.path().join("lib.rs")).iter().map(graph::Cycle::members).collect()
}

#[test]
fn every_way_to_name_a_sibling_closes_a_cycle() {
    let root = ("lib.rs", "mod a; mod b; pub use a::{A as Renamed, inner::*};");
    let a = ("a.rs", "pub struct A(crate::b::B); pub mod inner { pub fn deep() {} }");
    for reference in [
        "use crate::a::A;",
        "use super::{a::{self}};",
        "use crate::Renamed;",
        "fn f() { crate::deep() }",
        "use super::*; fn f(_: Renamed) {}",
        "fn f() { use crate::a; }",
        "fn f() { println!(\"{:?}\", (crate::a::inner::deep(),)) }",
        "mod child { type T = super::super::Renamed; }",
    ] {
        let b = format!("pub struct B; {reference}");
        assert_eq!(members(&[root, a, ("b/mod.rs", &b)]), [["a", "b"]], "{reference}");
    }
}

#[test]
fn a_longer_cycle_is_found_below_the_root() {
    let files = [
        ("lib.rs", "mod p;"),
        ("p.rs", "mod a; mod b; mod c; mod d { use super::a; }"),
        ("p/a.rs", "use super::b;"),
        ("p/b.rs", "use super::c;"),
        ("p/c.rs", "use crate::p::a;"),
    ];
    assert_eq!(members(&files), [["p::a", "p::b", "p::c"]]);
}

#[test]
fn parents_tests_and_other_crates_close_no_cycle() {
    let root = "struct Root(a::A);
        mod a { pub struct A(crate::b::B); }
        mod b {
            pub struct B(crate::Root, other::a::A);
            #[cfg(test)] mod tests { use crate::a::A; }
        }";
    assert!(members(&[("lib.rs", root)]).is_empty());
}
