//! A parsed name. A substitution shares the node that it refers to, and a node refers only to earlier ones.

/// The place of a node in its tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Id(u32);

/// A run of nodes in a tree.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct List {
    start: u32,
    end: u32,
}

/// A set of `const`, `volatile` and `restrict`, and of a member function's `&` or `&&`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Qualifiers(u8);

impl Qualifiers {
    pub(super) const NONE: Self = Self(0);
    pub(super) const CONST: Self = Self(1);
    pub(super) const VOLATILE: Self = Self(2);
    pub(super) const RESTRICT: Self = Self(4);
    pub(super) const LVALUE: Self = Self(8);
    pub(super) const RVALUE: Self = Self(16);

    pub(super) fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(super) fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub(super) fn words(self) -> impl Iterator<Item = &'static str> {
        let words = [" const", " volatile", " restrict", " &", " &&"].into_iter().enumerate();
        words.filter_map(move |(bit, word)| (self.0 & 1 << bit != 0).then_some(word))
    }
}

/// What a function and a function type have in common.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Signature {
    pub(super) result: Option<Id>,
    pub(super) parameters: List,
    pub(super) qualifiers: Qualifiers,
    /// An exception specification, with a space before it.
    pub(super) exceptions: Option<Id>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Node<'a> {
    /// An identifier, or a fixed text that needs no parentheses as an operand.
    Name(&'a str),
    /// A built-in type or another fixed text.
    Text(&'a str),
    Number(u32),
    /// A text in which each `%` stands for the next operand, and each `^` for the same in parentheses unless it
    /// is a name. This serves for all that needs no decision when it is printed, such as most expressions.
    Form(&'static str, [Id; 3]),
    /// A form that needs no parentheses as an operand.
    Primary(&'static str, [Id; 3]),
    /// Items with commas between them.
    List(List),

    /// `scope::member`.
    Nested(Id, Id),
    Template(Id, List),
    /// A name with an ABI tag or a module after it, which its constructors do not repeat.
    Tagged(Id, Id),
    /// The name of a module, which is substituted like a type but is only ever a part of a name.
    Module(Id),
    /// `Sa`, `Ss` and the like, with the name of the class's constructors.
    Abbreviation {
        text: &'static str,
        constructor: &'static str,
    },
    /// A constructor of this class.
    Constructor(Id),
    /// A conversion operator, whose type refers to the template arguments that come after it.
    Conversion(Id, List),
    Lambda {
        declarations: List,
        parameters: List,
        number: u32,
    },
    /// A lambda's template parameter, whose made-up name starts with `stem`.
    Declaration {
        kind: Id,
        stem: &'static str,
    },
    /// `arguments` are those of the last part of the name, which template parameters in the signature refer to.
    Function {
        name: Id,
        arguments: Option<List>,
        signature: Signature,
    },
    /// A thunk or a clone of a function.
    Derived(&'static str, Id),

    Qualified(Id, Qualifiers),
    /// A type with a qualifier such as an address space or a calling convention.
    VendorQualified(Id, Id),
    Pointer(Id),
    Reference {
        target: Id,
        rvalue: bool,
    },
    MemberPointer {
        class: Id,
        member: Id,
    },
    Array {
        element: Id,
        length: Id,
    },
    FunctionType(Signature),

    /// A template parameter by its index. What it stands for depends on where it is printed.
    Parameter(u32),
    Pack(List),
    Expansion(Id),
    /// `sizeof...` of these items.
    PackLength(List),
}

#[derive(Debug)]
pub(super) struct Tree<'a> {
    nodes: Vec<Node<'a>>,
    items: Vec<Id>,
}

impl<'a> Tree<'a> {
    pub(super) fn new() -> Self {
        Self { nodes: Vec::with_capacity(64), items: Vec::with_capacity(32) }
    }

    pub(super) fn add(&mut self, node: Node<'a>) -> Id {
        self.nodes.push(node);
        Id(self.nodes.len() as u32 - 1)
    }

    pub(super) fn add_list(&mut self, items: impl Iterator<Item = Id>) -> List {
        let start = self.items.len() as u32;
        self.items.extend(items);
        List { start, end: self.items.len() as u32 }
    }

    pub(super) fn node(&self, id: Id) -> &Node<'a> {
        &self.nodes[id.0 as usize]
    }

    pub(super) fn items(&self, list: List) -> &[Id] {
        &self.items[list.start as usize..list.end as usize]
    }
}
