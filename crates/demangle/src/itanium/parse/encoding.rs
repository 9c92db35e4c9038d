//! Whole entities: functions, variables, and what the compiler makes for them.

use super::Parser;
use super::expression::expression;
use super::name::{module, name, plain_name};
use super::template::{argument, arguments};
use super::types::{parameters, type_};
use crate::itanium::tree::{Id, Node, Signature};

/// `<encoding>`
pub(super) fn encoding(p: &mut Parser) -> Option<Id> {
    p.descend(|p| if matches!(p.peek(), b'T' | b'G') { special_name(p) } else { function_or_variable(p) })
}

fn function_or_variable(p: &mut Parser) -> Option<Id> {
    let name = name(p)?;
    if matches!(p.peek(), 0 | b'E' | b'.') {
        return Some(name.id);
    }
    if p.eat("Ua9enable_if") {
        arguments(p)?;
    }
    let has_result = p.eat("J") || name.arguments.is_some() && !name.omits_result;
    let result = if has_result { Some(type_(p)?) } else { None };
    let mut parameters = parameters(p)?;
    if name.has_explicit_object {
        let mut items = p.tree.items(parameters).to_vec();
        *items.first_mut()? = p.form("this %", items.get(..1)?);
        parameters = p.tree.add_list(items.into_iter());
    }
    skip_constraint(p)?;
    let signature = Signature { result, parameters, qualifiers: name.qualifiers, exceptions: None };
    Some(p.add(Node::Function { name: name.id, arguments: name.arguments, signature }))
}

/// A requires-clause is not printed, but later substitutions may refer to its parts.
pub(super) fn skip_constraint(p: &mut Parser) -> Option<()> {
    if p.eat("Q") {
        expression(p)?;
    }
    Some(())
}

/// `<special-name>`
fn special_name(p: &mut Parser) -> Option<Id> {
    match p.take(2)? {
        "TV" => p.parse_form("vtable for %", &[type_]),
        "TT" => p.parse_form("VTT for %", &[type_]),
        "TI" => p.parse_form("typeinfo for %", &[type_]),
        "TS" => p.parse_form("typeinfo name for %", &[type_]),
        "TF" => p.parse_form("typeinfo fn for %", &[type_]),
        "TA" => p.parse_form("template parameter object for %", &[argument]),
        "TH" => p.parse_form("TLS init function for %", &[plain_name]),
        "TW" => p.parse_form("TLS wrapper function for %", &[plain_name]),
        "GV" => p.parse_form("guard variable for %", &[plain_name]),
        "GI" => p.parse_form("initializer for module %", &[|p| module(p, None)?]),
        "GA" => derived(p, "hidden alias for "),
        "GT" if p.eat("n") => derived(p, "non-transaction clone for "),
        "GT" => derived(p.skip(1), "transaction clone for "),
        "Th" => skip_offsets(p, 1).and_then(|()| derived(p, "non-virtual thunk to ")),
        "Tv" => skip_offsets(p, 2).and_then(|()| derived(p, "virtual thunk to ")),
        "Tc" => {
            for _ in ["this", "result"] {
                let offsets = if p.eat("h") { 1 } else { p.expect("v").map(|()| 2)? };
                skip_offsets(p, offsets)?;
            }
            derived(p, "covariant return thunk to ")
        }
        "TC" => {
            let class = type_(p)?;
            skip_offsets(p, 1)?;
            let base = type_(p)?;
            Some(p.form("construction vtable for %-in-%", &[base, class]))
        }
        "GR" => {
            let variable = plain_name(p)?;
            // Older g++ writes a plain number or nothing.
            let number = p.index(36).unwrap_or(0);
            let number = p.add(Node::Number(number));
            Some(p.form("reference temporary #% for %", &[number, variable]))
        }
        _ => None,
    }
}

fn derived(p: &mut Parser, prefix: &'static str) -> Option<Id> {
    let function = encoding(p)?;
    Some(p.add(Node::Derived(prefix, function)))
}

fn skip_offsets(p: &mut Parser, count: usize) -> Option<()> {
    (0..count).try_for_each(|_| {
        p.eat("n");
        p.digits()?;
        p.expect("_")
    })
}
