//! Prints a tree in the words and with the spacing of c++filt.

mod declarator;
mod output;
mod scope;

use output::{Output, Printed};
use scope::{Binding, Expansion, Scope};

use super::tree::{Id, List, Node, Signature, Tree};
use crate::Demangled;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unprintable {
    /// A template parameter has no argument, so the name was misread or is malformed.
    UnboundParameter,
    /// The text is too long, nests too deeply or takes too many steps.
    TooLarge,
}

/// Prints a whole symbol. If it is too large, the inner template arguments are left out, and then all.
pub(super) fn symbol(tree: &Tree, root: Id) -> Result<Demangled, Unprintable> {
    for template_levels in [u32::MAX, 2, 0] {
        match name_and_parameters(Output::new(tree, template_levels), root) {
            Err(Unprintable::TooLarge) => {}
            outcome => return outcome,
        }
    }
    Err(Unprintable::TooLarge)
}

fn name_and_parameters(mut out: Output, mut id: Id) -> Result<Demangled, Unprintable> {
    let scope = Scope::default();
    while let Node::Derived(prefix, function) = *out.tree.node(id) {
        out.write(prefix)?;
        id = function;
    }
    let Node::Function { name, arguments, signature } = *out.tree.node(id) else {
        node(&mut out, id, &scope)?;
        return Ok(Demangled::without_parameters(out.text));
    };
    node(&mut out, name, &scope)?;
    let name_length = out.text.len();
    declarator::after_name(&mut out, &Signature { result: None, ..signature }, &scope.inside(arguments))?;
    let parameters = out.text.split_off(name_length);
    Ok(Demangled { name: out.text, parameters })
}

fn node(out: &mut Output, id: Id, scope: &Scope) -> Printed {
    let (id, scope) = scope.resolve(out, id)?;
    out.descend(|out| match *out.tree.node(id) {
        Node::Name(text) | Node::Text(text) | Node::Abbreviation { text, .. } => out.write(text),
        Node::Number(number) => out.write_number(number as usize),
        Node::Form(text, operands) | Node::Primary(text, operands) => form(out, text, operands, scope),
        Node::List(items) | Node::Pack(items) => list(out, items, scope),
        Node::Nested(outer, member) => {
            match *out.tree.node(outer) {
                Node::Function { name, arguments, signature } => {
                    function(out, name, arguments, &Signature { result: None, ..signature }, scope)?;
                }
                _ => node(out, outer, scope)?,
            }
            out.write("::")?;
            node(out, member, scope)
        }
        Node::Template(name, arguments) => template(out, name, arguments, scope),
        Node::Tagged(name, tag) => node(out, name, scope).and_then(|()| node(out, tag, scope)),
        Node::Module(text) | Node::Declaration { kind: text, .. } => node(out, text, scope),
        Node::Constructor(class) => constructor(out, class, scope),
        Node::Conversion(name, arguments) => node(out, name, &scope.inside(Some(arguments))),
        Node::Lambda { declarations, parameters, number } => lambda(out, declarations, parameters, number),
        Node::Function { name, arguments, signature } => function(out, name, arguments, &signature, scope),
        Node::Derived(prefix, function) => out.write(prefix).and_then(|()| node(out, function, scope)),
        Node::Parameter(index) => lambda_parameter(out, index as usize, scope),
        Node::Expansion(pattern) => expand(out, pattern, scope).map(drop),
        Node::PackLength(items) => pack_length(out, items, scope),
        Node::Qualified(..)
        | Node::VendorQualified(..)
        | Node::Pointer(_)
        | Node::Reference { .. }
        | Node::MemberPointer { .. }
        | Node::Array { .. }
        | Node::FunctionType(_) => {
            declarator::left(out, id, scope)?;
            declarator::right(out, id, scope)
        }
    })
}

fn form(out: &mut Output, mut text: &str, operands: [Id; 3], scope: &Scope) -> Printed {
    for id in operands {
        let Some(at) = text.bytes().position(|byte| matches!(byte, b'%' | b'^')) else { break };
        out.write(&text[..at])?;
        if text.as_bytes()[at] == b'^' { operand(out, id, scope) } else { node(out, id, scope) }?;
        text = &text[at + 1..];
    }
    out.write(text)
}

fn operand(out: &mut Output, id: Id, scope: &Scope) -> Printed {
    if matches!(out.tree.node(id), Node::Name(_) | Node::Nested(..) | Node::Primary(..)) {
        return node(out, id, scope);
    }
    out.write("(")?;
    node(out, id, scope)?;
    out.write(")")
}

/// An item that prints nothing, which is an empty pack, gets no comma.
fn list(out: &mut Output, items: List, scope: &Scope) -> Printed {
    let start = out.text.len();
    for item in out.tree.items(items) {
        let before_comma = out.text.len();
        if before_comma > start {
            out.write(", ")?;
        }
        let after_comma = out.text.len();
        node(out, *item, scope)?;
        if out.text.len() == after_comma {
            out.text.truncate(before_comma);
        }
    }
    Ok(())
}

fn template(out: &mut Output, name: Id, arguments: List, scope: &Scope) -> Printed {
    node(out, name, scope)?;
    out.write(if out.last_byte() == b'<' { " <" } else { "<" })?;
    if out.template_levels == 0 {
        return out.write("...>");
    }
    out.template_levels -= 1;
    list(out, arguments, scope)?;
    out.template_levels += 1;
    out.write(if out.last_byte() == b'>' { " >" } else { ">" })
}

fn function(
    out: &mut Output,
    name: Id,
    arguments: Option<List>,
    signature: &Signature,
    scope: &Scope,
) -> Printed {
    let inside = scope.inside(arguments);
    declarator::before_name(out, signature, &inside)?;
    node(out, name, scope)?;
    declarator::after_name(out, signature, &inside)
}

/// The name of a class without its scope, tags and template arguments.
fn constructor(out: &mut Output, mut class: Id, scope: &Scope) -> Printed {
    loop {
        out.step()?;
        match *out.tree.node(class) {
            Node::Nested(_, inner) | Node::Template(inner, _) | Node::Tagged(inner, _) => class = inner,
            Node::Abbreviation { constructor, .. } => return out.write(constructor),
            _ => return node(out, class, scope),
        }
    }
}

fn lambda(out: &mut Output, declarations: List, parameters: List, number: u32) -> Printed {
    let scope = Scope::new(Binding::Lambda(declarations));
    let declarations = out.tree.items(declarations);
    out.write("{lambda")?;
    for (index, declaration) in declarations.iter().enumerate() {
        out.write(if index == 0 { "<" } else { ", " })?;
        node(out, *declaration, &scope)?;
        out.write(" ")?;
        lambda_parameter(out, index, &scope)?;
    }
    out.write(if declarations.is_empty() { "(" } else { ">(" })?;
    list(out, parameters, &scope)?;
    out.write(")#")?;
    out.write_number(number as usize)?;
    out.write("}")
}

fn lambda_parameter(out: &mut Output, index: usize, scope: &Scope) -> Printed {
    let Binding::Lambda(declarations) = scope.binding else { return Err(Unprintable::UnboundParameter) };
    match out.tree.items(declarations).get(index).map(|id| out.tree.node(*id)) {
        Some(Node::Declaration { stem, .. }) => out.write(stem).and_then(|()| out.write_number(index)),
        _ => out.write("auto:").and_then(|()| out.write_number(index.saturating_add(1))),
    }
}

/// Prints a pattern once for each element of the pack in it and tells how often, or with `...` if it has none.
fn expand(out: &mut Output, pattern: Id, scope: &Scope) -> Result<Option<usize>, Unprintable> {
    let (start, expansion) = (out.text.len(), Expansion::default());
    let scope = Scope { expansion: Some(&expansion), ..*scope };
    node(out, pattern, &scope)?;
    match expansion.length.get() {
        None => {
            out.text.truncate(start);
            operand(out, pattern, &scope)?;
            out.write("...")?;
        }
        Some(0) => out.text.truncate(start),
        Some(length) => {
            for index in 1..length {
                expansion.index.set(index);
                out.write(", ")?;
                node(out, pattern, &scope)?;
            }
        }
    }
    Ok(expansion.length.get())
}

/// `sizeof...` as a number, where the lengths of all packs are known.
fn pack_length(out: &mut Output, items: List, scope: &Scope) -> Printed {
    let (start, mut total) = (out.text.len(), Some(0));
    for item in out.tree.items(items) {
        out.step()?;
        let length = match *out.tree.node(*item) {
            Node::Expansion(pattern) => expand(out, pattern, scope)?,
            _ => Some(1),
        };
        out.text.truncate(start);
        total = total.zip(length).map(|(total, length)| total + length);
    }
    if let Some(total) = total {
        return out.write_number(total);
    }
    out.write("sizeof...(")?;
    list(out, items, scope)?;
    out.write(")")
}
