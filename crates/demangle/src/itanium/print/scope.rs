//! What template parameters stand for.
//!
//! `T_` means the first argument of the function whose signature is being printed. A substitution can carry it
//! from one signature into another, where it means that function's argument, so the parser cannot resolve it.
//! An argument is itself printed in the scope around the function, which is why resolving always ends.

use std::cell::Cell;

use super::Unprintable;
use super::output::Output;
use crate::itanium::tree::{Id, List, Node};

#[derive(Clone, Copy, Default)]
pub(super) struct Scope<'s> {
    pub(super) binding: Binding<'s>,
    pub(super) expansion: Option<&'s Expansion>,
}

#[derive(Clone, Copy, Default)]
pub(super) enum Binding<'s> {
    #[default]
    None,
    /// A function template's arguments, and the scope in which they were written.
    Arguments(List, &'s Scope<'s>),
    /// A lambda's signature, where parameters stay parameters: first these declared ones, then `auto`s.
    Lambda(List),
}

/// The progress of a pack expansion. Its length is learnt when its pattern first meets a pack.
#[derive(Default)]
pub(super) struct Expansion {
    pub(super) index: Cell<usize>,
    pub(super) length: Cell<Option<usize>>,
}

impl<'s> Scope<'s> {
    pub(super) fn new(binding: Binding<'s>) -> Self {
        Self { binding, expansion: None }
    }

    /// The scope of the signature of a function that is named in this one.
    pub(super) fn inside(&'s self, arguments: Option<List>) -> Self {
        arguments.map_or(*self, |arguments| Self::new(Binding::Arguments(arguments, self)))
    }

    /// The argument that `id` stands for and the scope to print it in, or `id` itself if it is no parameter.
    pub(super) fn resolve(&'s self, out: &mut Output, mut id: Id) -> Result<(Id, &'s Self), Unprintable> {
        let (tree, mut scope) = (out.tree, self);
        while let Node::Parameter(index) = tree.node(id) {
            out.step()?;
            let (arguments, outer) = match scope.binding {
                Binding::None => return Err(Unprintable::UnboundParameter),
                Binding::Lambda(_) => break,
                Binding::Arguments(arguments, outer) => (arguments, outer),
            };
            id = *tree.items(arguments).get(*index as usize).ok_or(Unprintable::UnboundParameter)?;
            if let (Node::Pack(items), Some(expansion)) = (tree.node(id), scope.expansion) {
                let items = tree.items(*items);
                expansion.length.set(expansion.length.get().or(Some(items.len())));
                id = items.get(expansion.index.get()).copied().unwrap_or(id);
            }
            scope = outer;
        }
        Ok((id, scope))
    }
}
