//! Template arguments, references to template parameters, and declarations of those.

use super::Parser;
use super::encoding::skip_constraint;
use super::expression::{expression, literal};
use super::name::name;
use super::types::type_;
use crate::itanium::tree::{Id, List, Node};

/// `<template-args>`
pub(super) fn arguments(p: &mut Parser) -> Option<List> {
    p.expect("I")?;
    let in_conversion = std::mem::take(&mut p.in_conversion);
    let arguments = p.list_while(|p| !matches!(p.peek(), b'E' | b'Q'), argument)?;
    skip_constraint(p)?;
    p.expect("E")?;
    p.in_conversion = in_conversion;
    Some(arguments)
}

/// `name` with the template arguments that follow, if any do.
pub(super) fn with_any_arguments(p: &mut Parser, name: Id) -> Option<Id> {
    if p.peek() != b'I' {
        return Some(name);
    }
    let arguments = arguments(p)?;
    Some(p.add(Node::Template(name, arguments)))
}

/// `<template-arg>`. The declaration of its parameter may come first, and is not printed.
pub(super) fn argument(p: &mut Parser) -> Option<Id> {
    if is_declaration(p) {
        p.from_clang |= p.ahead(1) == b'n';
        declaration(p)?;
    }
    match p.peek() {
        b'L' => literal(p),
        b'X' => {
            let value = expression(p.skip(1))?;
            p.expect("E").map(|()| value)
        }
        // Before version 4.7, g++ opened a pack with `I`.
        b'J' | b'I' => {
            let items = p.skip(1).descend(|p| p.list(argument))?;
            Some(p.add(Node::Pack(items)))
        }
        _ => type_(p),
    }
}

/// `<template-param>`
pub(super) fn parameter(p: &mut Parser) -> Option<Id> {
    p.expect("T")?;
    // Only constraints and generic lambdas name a level, and in both it is the innermost template's that prints.
    if p.eat("L") {
        p.index(10)?;
    }
    let index = p.index(10)?;
    Some(p.add(Node::Parameter(index)))
}

pub(super) fn is_declaration(p: &Parser) -> bool {
    matches!(p.peek_two(), [b'T', b'y' | b'k' | b'n' | b't' | b'p'])
}

/// `<template-param-decl>`
pub(super) fn declaration(p: &mut Parser) -> Option<Id> {
    let (kind, stem) = kind_and_stem(p)?;
    Some(p.add(Node::Declaration { kind, stem }))
}

fn kind_and_stem(p: &mut Parser) -> Option<(Id, &'static str)> {
    p.descend(|p| match p.take(2)? {
        "Ty" => Some((p.text("typename"), "$T")),
        "Tk" => Some((name(p)?.id, "$T")),
        "Tn" => Some((type_(p)?, "$N")),
        "Tt" => {
            let kinds = p.list_while(|p| is_declaration(p), |p| Some(kind_and_stem(p)?.0))?;
            skip_constraint(p)?;
            p.expect("E")?;
            let kinds = p.add(Node::List(kinds));
            Some((p.form("template<%> class", &[kinds]), "$TT"))
        }
        "Tp" => {
            let (kind, stem) = kind_and_stem(p)?;
            Some((p.form("%...", &[kind]), stem))
        }
        _ => None,
    })
}
