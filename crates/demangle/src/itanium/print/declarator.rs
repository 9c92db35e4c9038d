//! Types that are written around a name, as `void (*` and `)(int)` are. Each has a left and a right part.

use super::output::{Output, Printed};
use super::scope::Scope;
use super::{Unprintable, list, node};
use crate::itanium::tree::{Id, Node, Qualifiers, Signature};

/// What a pointer or a reference points to, as far as that decides about parentheses.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    Plain,
    Array,
    Function,
}

pub(super) fn left(out: &mut Output, id: Id, scope: &Scope) -> Printed {
    qualified_left(out, id, scope, Qualifiers::NONE)
}

/// `written` are the qualifiers that the caller adds, so that `T const` with a constant `T` says it once.
fn qualified_left(out: &mut Output, id: Id, scope: &Scope, written: Qualifiers) -> Printed {
    let (id, scope) = scope.resolve(out, id)?;
    out.descend(|out| match *out.tree.node(id) {
        Node::Qualified(inner, qualifiers) => {
            qualified_left(out, inner, scope, written.with(qualifiers))?;
            if shape(out, inner, scope)? == Shape::Function {
                return Ok(());
            }
            qualifiers.without(written).words().try_for_each(|word| out.write(word))
        }
        Node::VendorQualified(inner, qualifier) => {
            left(out, inner, scope)?;
            out.write(if out.last_byte() == b' ' { "" } else { " " })?;
            node(out, qualifier, scope)
        }
        Node::Pointer(target) => open(out, target, scope).and_then(|()| out.write("*")),
        Node::Reference { .. } => {
            let (target, scope, rvalue) = collapse(out, id, scope)?;
            open(out, target, scope)?;
            out.write(if rvalue { "&&" } else { "&" })
        }
        Node::MemberPointer { class, member } => {
            open(out, member, scope)?;
            if out.last_byte() != b'(' {
                out.write(" ")?;
            }
            node(out, class, scope)?;
            out.write("::*")
        }
        Node::Array { element, .. } => qualified_left(out, element, scope, written),
        Node::FunctionType(signature) => before_name(out, &signature, scope),
        _ => node(out, id, scope),
    })
}

pub(super) fn right(out: &mut Output, id: Id, scope: &Scope) -> Printed {
    let (id, scope) = scope.resolve(out, id)?;
    out.descend(|out| match *out.tree.node(id) {
        Node::Qualified(inner, _) | Node::VendorQualified(inner, _) => right(out, inner, scope),
        Node::Pointer(target) | Node::MemberPointer { member: target, .. } => close(out, target, scope),
        Node::Reference { .. } => {
            let (target, scope, _) = collapse(out, id, scope)?;
            close(out, target, scope)
        }
        Node::Array { element, length } => {
            out.write(if out.array_end == Some(out.text.len()) { "[" } else { " [" })?;
            node(out, length, scope)?;
            out.write("]")?;
            out.array_end = Some(out.text.len());
            right(out, element, scope)
        }
        Node::FunctionType(signature) => after_name(out, &signature, scope),
        _ => Ok(()),
    })
}

/// The left part of a function's return type.
pub(super) fn before_name(out: &mut Output, signature: &Signature, scope: &Scope) -> Printed {
    let Some(result) = signature.result else { return Ok(()) };
    left(out, result, scope)?;
    if has_right_part(out, result, scope)? { Ok(()) } else { out.write(" ") }
}

/// A function's parameters and qualifiers, and the right part of its return type.
pub(super) fn after_name(out: &mut Output, signature: &Signature, scope: &Scope) -> Printed {
    out.write("(")?;
    list(out, signature.parameters, scope)?;
    out.write(")")?;
    signature.qualifiers.words().try_for_each(|word| out.write(word))?;
    signature.exceptions.map_or(Ok(()), |exceptions| node(out, exceptions, scope))?;
    signature.result.map_or(Ok(()), |result| right(out, result, scope))
}

fn open(out: &mut Output, target: Id, scope: &Scope) -> Printed {
    left(out, target, scope)?;
    match shape(out, target, scope)? {
        Shape::Plain => Ok(()),
        Shape::Function if matches!(out.last_byte(), b' ' | b'*') => out.write("("),
        Shape::Function | Shape::Array => out.write(" ("),
    }
}

fn close(out: &mut Output, target: Id, scope: &Scope) -> Printed {
    if shape(out, target, scope)? != Shape::Plain {
        out.write(")")?;
    }
    right(out, target, scope)
}

fn shape<'s>(out: &mut Output, mut id: Id, mut scope: &'s Scope<'s>) -> Result<Shape, Unprintable> {
    loop {
        out.step()?;
        (id, scope) = scope.resolve(out, id)?;
        match out.tree.node(id) {
            Node::Qualified(inner, _) | Node::VendorQualified(inner, _) => id = *inner,
            Node::Array { .. } => return Ok(Shape::Array),
            Node::FunctionType(_) => return Ok(Shape::Function),
            _ => return Ok(Shape::Plain),
        }
    }
}

fn has_right_part<'s>(out: &mut Output, mut id: Id, mut scope: &'s Scope<'s>) -> Result<bool, Unprintable> {
    loop {
        out.step()?;
        (id, scope) = scope.resolve(out, id)?;
        match out.tree.node(id) {
            Node::Qualified(inner, _)
            | Node::VendorQualified(inner, _)
            | Node::Pointer(inner)
            | Node::Reference { target: inner, .. }
            | Node::MemberPointer { member: inner, .. } => id = *inner,
            other => return Ok(matches!(other, Node::Array { .. } | Node::FunctionType(_))),
        }
    }
}

/// The target of a chain of references, and whether all of them are rvalue references.
fn collapse<'s>(
    out: &mut Output,
    mut id: Id,
    mut scope: &'s Scope<'s>,
) -> Result<(Id, &'s Scope<'s>, bool), Unprintable> {
    let mut all_rvalue = true;
    while let Node::Reference { target, rvalue } = *out.tree.node(id) {
        out.step()?;
        all_rvalue &= rvalue;
        (id, scope) = scope.resolve(out, target)?;
        // A qualifier on a reference, as in `T const&` where `T` is `int&`, has no effect.
        if let Node::Qualified(inner, _) = *out.tree.node(id) {
            let (inner, inner_scope) = scope.resolve(out, inner)?;
            if matches!(out.tree.node(inner), Node::Reference { .. }) {
                (id, scope) = (inner, inner_scope);
            }
        }
    }
    Ok((id, scope, all_rvalue))
}
