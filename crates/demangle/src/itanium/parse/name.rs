//! Names: scopes, their members, and the substitutions that abbreviate them.

use super::encoding::{encoding, skip_constraint};
use super::operator::operator_name;
use super::template::{arguments, declaration, is_declaration, parameter};
use super::types::{cv_qualifiers, decltype, parameters, ref_qualifier, type_};
use super::{Parser, Reading};
use crate::itanium::tree::{Id, List, Node, Qualifiers};

/// A name, and what it says about the signature that may follow it.
#[derive(Clone, Copy, Default)]
pub(super) struct Name {
    pub(super) id: Id,
    /// The template arguments of its last part.
    pub(super) arguments: Option<List>,
    pub(super) qualifiers: Qualifiers,
    pub(super) has_explicit_object: bool,
    /// Constructors and conversions have no return type, even as templates.
    pub(super) omits_result: bool,
    is_conversion: bool,
}

impl Name {
    fn of(id: Id) -> Self {
        Self { id, ..Self::default() }
    }
}

pub(super) fn plain_name(p: &mut Parser) -> Option<Id> {
    Some(name(p)?.id)
}

/// `<name>`
pub(super) fn name(p: &mut Parser) -> Option<Name> {
    p.descend(|p| match p.peek() {
        b'N' => nested_name(p.skip(1)),
        b'Z' => local_name(p.skip(1)),
        _ => Some(unscoped_name(p)?.0),
    })
}

/// `<unscoped-name>` or a substitution, with any template arguments. Also tells whether the result is new, that
/// is, more than a substitution.
pub(super) fn unscoped_name(p: &mut Parser) -> Option<(Name, bool)> {
    let scope = p.eat("St").then(|| p.add(Node::Name("std")));
    let (name, is_new) = component(p, scope)?;
    let is_parameter = matches!(p.tree.node(name.id), Node::Parameter(_));
    if p.peek() != b'I' || is_parameter && !p.parameter_takes_arguments() {
        return Some((name, is_new));
    }
    if is_new {
        p.candidate(name.id);
    }
    Some((with_arguments(p, name)?, true))
}

/// `<nested-name>`, after its `N`.
fn nested_name(p: &mut Parser) -> Option<Name> {
    let has_explicit_object = p.eat("H");
    let qualifiers = cv_qualifiers(p).with(ref_qualifier(p));
    let (mut name, mut is_new) = match &p.peek_two() {
        b"St" => (Name::of(p.skip(2).add(Node::Name("std"))), false),
        [b'T', _] => (Name::of(parameter(p)?), true),
        b"Dt" | b"DT" => (Name::of(decltype(p)?), true),
        _ => component(p, None)?,
    };
    while !p.eat("E") {
        if p.eat("M") && is_new {
            is_new = !p.departs(Reading::VARIABLE_IS_NO_CANDIDATE);
            p.variable = Some(name.id);
        }
        if is_new {
            p.candidate(name.id);
        }
        name = if p.peek() == b'I' { with_arguments(p, name)? } else { component(p, Some(name.id))?.0 };
        is_new = true;
    }
    Some(Name { qualifiers, has_explicit_object, ..name })
}

fn with_arguments(p: &mut Parser, name: Name) -> Option<Name> {
    if name.is_conversion && name.arguments.is_some() {
        return None;
    }
    let arguments = arguments(p)?;
    let template = if name.is_conversion { p.add(Node::Conversion(name.id, arguments)) } else { name.id };
    Some(Name { id: p.add(Node::Template(template, arguments)), arguments: Some(arguments), ..name })
}

/// `<local-name>`, after its `Z`.
fn local_name(p: &mut Parser) -> Option<Name> {
    let mut scope = encoding(p)?;
    p.expect("E")?;
    if p.eat("d") {
        let number = Node::Number(p.ordinal()?);
        let number = p.add(number);
        let argument = p.form("{default arg#%}", &[number]);
        scope = p.nested(Some(scope), argument);
    }
    let is_string = p.peek() == b's' && !p.ahead(1).is_ascii_lowercase() && p.eat("s");
    let entity = if is_string { Name::of(p.text("string literal")) } else { name(p)? };
    skip_discriminator(p);
    Some(Name { id: p.nested(Some(scope), entity.id), ..entity })
}

/// `<discriminator>`, which numbers the entities of one name in a function.
fn skip_discriminator(p: &mut Parser) {
    let start = if p.peek_two() == *b"__" { 2 } else { 1 };
    if p.peek() != b'_' || !p.ahead(start).is_ascii_digit() {
        return;
    }
    let end = (start..start + 10).find(|at| !p.ahead(*at).is_ascii_digit()).unwrap_or(start);
    p.skip(match (start, p.ahead(end)) {
        (2, b'_') => end + 1,
        (2, _) => 0,
        // Older g++ writes `_10`. Elsewhere than at the end, the second digit starts the length of a name.
        (_, 0 | b'.' | b'E') => end,
        _ => 2,
    });
}

/// An `<unqualified-name>` in `scope`, or a substitution. Also tells whether it is the former.
fn component(p: &mut Parser, scope: Option<Id>) -> Option<(Name, bool)> {
    let mut attached_to = None;
    if p.peek() == b'S' {
        let id = substitution(p)?;
        match p.tree.node(id) {
            Node::Module(_) => attached_to = Some(id),
            _ if scope.is_some() => return None,
            _ => {
                let tagged = abi_tags(p, id)?;
                return Some((Name::of(tagged), tagged != id));
            }
        }
    }
    let attached_to = module(p, attached_to)?;
    let is_friend = scope.is_some() && p.eat("F");
    let mut name = unqualified_name(p, scope)?;
    if let Some(module) = attached_to {
        let tag = p.form("@%", &[module]);
        name.id = p.add(Node::Tagged(name.id, tag));
    }
    name.id = abi_tags(p, name.id)?;
    if is_friend {
        name.id = p.form("%[friend]", &[name.id]);
    }
    Some((Name { id: p.nested(scope, name.id), ..name }, true))
}

fn unqualified_name(p: &mut Parser, scope: Option<Id>) -> Option<Name> {
    let id = match &p.peek_two() {
        [b'0'..=b'9', _] => source_name(p)?,
        [b'L', b'0'..=b'9'] => {
            let id = source_name(p.skip(1))?;
            skip_discriminator(p);
            id
        }
        [b'C', b'1'..=b'5'] => return Some(constructor(p.skip(2), scope?)),
        b"CI" if p.ahead(2).is_ascii_digit() => {
            let base = inherited_base(p.skip(3))?;
            return Some(constructor(p, base));
        }
        [b'D', b'0'..=b'5'] => {
            let name = constructor(p.skip(2), scope?);
            return Some(Name { id: p.form("~%", &[name.id]), ..name });
        }
        b"DC" => p.skip(2).parse_form("[%]", &[|p| p.list_node(source_name)])?,
        b"Ut" => p.skip(2).parse_form("{unnamed type#%}", &[ordinal])?,
        b"Ub" => p.skip(2).parse_form("{block#%}", &[ordinal])?,
        b"Ul" => lambda(p.skip(2))?,
        _ => {
            p.eat("L");
            let is_conversion = p.peek_two() == *b"cv";
            return Some(Name { is_conversion, omits_result: is_conversion, ..Name::of(operator_name(p)?) });
        }
    };
    Some(Name::of(id))
}

fn ordinal(p: &mut Parser) -> Option<Id> {
    let number = p.ordinal()?;
    Some(p.add(Node::Number(number)))
}

fn constructor(p: &mut Parser, class: Id) -> Name {
    Name { omits_result: true, ..Name::of(p.add(Node::Constructor(class))) }
}

/// The class that an inheriting constructor comes from, which g++ counts as a candidate and clang does not.
fn inherited_base(p: &mut Parser) -> Option<Id> {
    let candidates = p.candidates.len();
    let base = if p.peek() != b'N' && p.departs(Reading::BASE_IS_NO_TEMPLATE) {
        let scope = p.eat("St").then(|| p.add(Node::Name("std")));
        let (name, is_new) = component(p, scope)?;
        if is_new { p.candidate(name.id) } else { name.id }
    } else {
        type_(p)?
    };
    if p.from_clang && p.candidates.len() > candidates {
        p.candidates.pop();
    }
    Some(base)
}

/// `<closure-type-name>`, after its `Ul`.
fn lambda(p: &mut Parser) -> Option<Id> {
    let declarations = p.list_while(|p| is_declaration(p), declaration)?;
    skip_constraint(p)?;
    let parameters = parameters(p)?;
    skip_constraint(p)?;
    p.expect("E")?;
    let number = p.ordinal()?;
    Some(p.add(Node::Lambda { declarations, parameters, number }))
}

/// `<source-name>`
pub(super) fn source_name(p: &mut Parser) -> Option<Id> {
    let length = p.number().filter(|length| *length > 0)?;
    let identifier = p.take(length as usize)?;
    let is_anonymous = identifier
        .strip_prefix("_GLOBAL_")
        .is_some_and(|rest| matches!(rest.as_bytes(), [b'_' | b'.' | b'$', b'N', ..]));
    Some(p.add(Node::Name(if is_anonymous { "(anonymous namespace)" } else { identifier })))
}

pub(super) fn abi_tags(p: &mut Parser, mut name: Id) -> Option<Id> {
    while p.eat("B") {
        let tag = p.parse_form("[abi:%]", &[source_name])?;
        name = p.add(Node::Tagged(name, tag));
    }
    Some(name)
}

/// Extends `module` by any `<module-subname>`s.
pub(super) fn module(p: &mut Parser, mut module: Option<Id>) -> Option<Option<Id>> {
    while p.eat("W") {
        let form = if p.eat("P") { "%:%" } else { "%.%" };
        let part = source_name(p)?;
        let text = module.map_or(part, |outer| p.form(form, &[outer, part]));
        let id = p.add(Node::Module(text));
        module = Some(p.candidate(id));
    }
    Some(module)
}

/// `<substitution>`, other than `St`.
fn substitution(p: &mut Parser) -> Option<Id> {
    p.expect("S")?;
    let (short, full, constructor) = match p.peek() {
        b'a' => ("std::allocator", "std::allocator", "allocator"),
        b'b' => ("std::basic_string", "std::basic_string", "basic_string"),
        b's' => (
            "std::string",
            "std::basic_string<char, std::char_traits<char>, std::allocator<char> >",
            "basic_string",
        ),
        b'i' => ("std::istream", "std::basic_istream<char, std::char_traits<char> >", "basic_istream"),
        b'o' => ("std::ostream", "std::basic_ostream<char, std::char_traits<char> >", "basic_ostream"),
        b'd' => ("std::iostream", "std::basic_iostream<char, std::char_traits<char> >", "basic_iostream"),
        _ => {
            let index = p.index(36)?;
            return p.candidates.get(index as usize).copied();
        }
    };
    let has_constructor = matches!(p.skip(1).peek_two(), [b'C' | b'D', b'0'..=b'5']);
    Some(p.add(Node::Abbreviation { text: if has_constructor { full } else { short }, constructor }))
}
