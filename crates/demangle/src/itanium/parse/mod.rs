//! A recursive-descent parser, with a function for each production of the ABI's grammar.
//!
//! It never backtracks, so its time is linear. A function returns `None` if the text is not what it expects,
//! and the whole attempt is then given up.

mod encoding;
mod expression;
mod name;
mod operator;
mod template;
mod types;

use super::tree::{Id, List, Node, Tree};

/// Templates nest deeply, but a name from a hostile file must not exhaust the stack.
const DEEPEST: u32 = 512;

/// A set of departures from the usual way to read an ambiguous production.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Reading(u8);

impl Reading {
    pub(super) const USUAL: Self = Self(0);
    /// g++ writes `trait<T>::value` as a type and a name, without the `E` that the ABI puts between them.
    const SCOPE_IS_TYPE: Self = Self(1);
    /// Older g++ does not count the variable in whose initializer a lambda stands as a substitution.
    const VARIABLE_IS_NO_CANDIDATE: Self = Self(2);
    /// The template arguments after the base class of an inheriting constructor are the constructor's.
    const BASE_IS_NO_TEMPLATE: Self = Self(4);
    /// A conversion operator converts to `T<...>`, so the first of two lists of arguments is that of `T`.
    const CONVERSION_TO_TEMPLATE: Self = Self(8);

    pub(super) fn all() -> impl Iterator<Item = Self> {
        (0..16).map(Self)
    }

    pub(super) fn includes(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

pub(super) struct Parsed<'a> {
    pub(super) tree: Tree<'a>,
    pub(super) root: Id,
    /// What the compiler appended, such as `.cold`.
    pub(super) suffix: &'a str,
}

/// Parses what follows `_Z`, and adds to `ambiguities` each departure that would have made a difference.
pub(super) fn symbol<'a>(text: &'a str, reading: Reading, ambiguities: &mut Reading) -> Option<Parsed<'a>> {
    let mut p = Parser {
        text,
        at: 0,
        depth: 0,
        tree: Tree::new(),
        candidates: Vec::with_capacity(32),
        pending: Vec::with_capacity(16),
        reading,
        ambiguities: *ambiguities,
        from_clang: false,
        in_conversion: false,
        variable: None,
    };
    let root = encoding::encoding(&mut p);
    *ambiguities = p.ambiguities;
    let suffix = text.get(p.at..).filter(|suffix| suffix.is_empty() || suffix.starts_with('.'))?;
    Some(Parsed { tree: p.tree, root: root?, suffix })
}

type Production = fn(&mut Parser) -> Option<Id>;

struct Parser<'a> {
    text: &'a str,
    at: usize,
    depth: u32,
    tree: Tree<'a>,
    /// What `S_`, `S0_` and so on stand for.
    candidates: Vec<Id>,
    /// The items of the lists that are still open.
    pending: Vec<Id>,
    reading: Reading,
    ambiguities: Reading,
    /// A form that only clang writes has been seen. In places it counts fewer candidates than g++.
    from_clang: bool,
    /// In the type of a conversion operator, `T_ I...E` is a parameter and then the operator's own arguments.
    in_conversion: bool,
    /// The last candidate that turned out to be a variable, and so cannot be meant where a type stands.
    variable: Option<Id>,
}

impl<'a> Parser<'a> {
    /// The byte so far ahead, or zero past the end.
    fn ahead(&self, distance: usize) -> u8 {
        self.text.as_bytes().get(self.at + distance).copied().unwrap_or(0)
    }

    fn peek(&self) -> u8 {
        self.ahead(0)
    }

    fn peek_two(&self) -> [u8; 2] {
        [self.ahead(0), self.ahead(1)]
    }

    fn skip(&mut self, bytes: usize) -> &mut Self {
        self.at += bytes;
        self
    }

    #[inline]
    fn eat(&mut self, code: &str) -> bool {
        let found = code.bytes().enumerate().all(|(distance, byte)| self.ahead(distance) == byte);
        self.at += if found { code.len() } else { 0 };
        found
    }

    #[inline]
    fn expect(&mut self, code: &str) -> Option<()> {
        self.eat(code).then_some(())
    }

    fn take(&mut self, bytes: usize) -> Option<&'a str> {
        let taken = self.text.get(self.at..self.at.checked_add(bytes)?)?;
        self.at += bytes;
        Some(taken)
    }

    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> Option<&'a str> {
        let rest = self.text.as_bytes().get(self.at..)?;
        self.take(rest.iter().take_while(|byte| wanted(**byte)).count())
    }

    fn digits(&mut self) -> Option<&'a str> {
        self.take_while(|byte| byte.is_ascii_digit())
    }

    fn number(&mut self) -> Option<u32> {
        self.digits()?.parse().ok()
    }

    /// `_` is 0, `0_` is 1, and so on.
    fn index(&mut self, radix: u32) -> Option<u32> {
        let digits =
            self.take_while(|byte| byte.is_ascii_digit() || radix > 10 && byte.is_ascii_uppercase())?;
        self.expect("_")?;
        if digits.is_empty() { Some(0) } else { u32::from_str_radix(digits, radix).ok()?.checked_add(1) }
    }

    /// A decimal index, counted from 1.
    fn ordinal(&mut self) -> Option<u32> {
        self.index(10)?.checked_add(1)
    }

    /// Whether this attempt takes the departure, which is noted as worth trying.
    fn departs(&mut self, departure: Reading) -> bool {
        self.ambiguities.0 |= departure.0;
        self.reading.includes(departure)
    }

    /// Whether template arguments that follow a template parameter are its own.
    fn parameter_takes_arguments(&mut self) -> bool {
        !self.in_conversion || self.departs(Reading::CONVERSION_TO_TEMPLATE)
    }

    /// Every cycle in the grammar passes through here.
    fn descend<T>(&mut self, production: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        if self.depth == DEEPEST {
            return None;
        }
        self.depth += 1;
        let parsed = production(self);
        self.depth -= 1;
        parsed
    }

    /// Items for as long as `more` says, which may consume the end mark.
    fn list_while(&mut self, more: impl Fn(&mut Self) -> bool, item: Production) -> Option<List> {
        let start = self.pending.len();
        while more(self) {
            let item = item(self)?;
            self.pending.push(item);
        }
        Some(self.tree.add_list(self.pending.drain(start..)))
    }

    /// Items and the `E` after them.
    fn list(&mut self, item: Production) -> Option<List> {
        self.list_while(|p| !p.eat("E"), item)
    }

    fn list_node(&mut self, item: Production) -> Option<Id> {
        let list = self.list(item)?;
        Some(self.add(Node::List(list)))
    }

    fn add(&mut self, node: Node<'a>) -> Id {
        self.tree.add(node)
    }

    fn text(&mut self, text: &'a str) -> Id {
        self.add(Node::Text(text))
    }

    fn form(&mut self, form: &'static str, operands: &[Id]) -> Id {
        self.add(Node::Form(form, padded(operands)))
    }

    fn primary(&mut self, form: &'static str, operands: &[Id]) -> Id {
        self.add(Node::Primary(form, padded(operands)))
    }

    /// A form whose operands come next in the text, in the order in which it prints them.
    fn parse_form(&mut self, form: &'static str, productions: &[Production]) -> Option<Id> {
        let mut operands = [Id::default(); 3];
        for (operand, production) in operands.iter_mut().zip(productions) {
            *operand = production(self)?;
        }
        Some(self.add(Node::Form(form, operands)))
    }

    fn nested(&mut self, scope: Option<Id>, member: Id) -> Id {
        scope.map_or(member, |scope| self.add(Node::Nested(scope, member)))
    }

    /// Makes a node available to later substitutions.
    fn candidate(&mut self, id: Id) -> Id {
        self.candidates.push(id);
        id
    }
}

fn padded(operands: &[Id]) -> [Id; 3] {
    std::array::from_fn(|index| operands.get(index).copied().unwrap_or_default())
}
