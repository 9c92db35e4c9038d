//! Expressions, which appear in template arguments, array lengths, `decltype` and constraints.

use super::encoding::encoding;
use super::name::{abi_tags, plain_name, source_name};
use super::operator::{Fixity, operator, operator_name, sign};
use super::template::{argument, parameter, with_any_arguments};
use super::types::{cv_qualifiers, type_};
use super::{Parser, Reading};
use crate::itanium::tree::{Id, Node, Qualifiers};

/// `<expression>`, or a `<braced-expression>`.
pub(super) fn expression(p: &mut Parser) -> Option<Id> {
    p.descend(|p| match &p.peek_two() {
        [b'L', _] => literal(p),
        [b'T', _] => parameter(p).and_then(|parameter| with_any_arguments(p, parameter)),
        [b'0'..=b'9', _] | b"on" | b"dn" => unresolved_member(p, None),
        b"sr" => scoped_name(p.skip(2)),
        b"fp" => function_parameter(p.skip(2)),
        b"fL" if p.ahead(2).is_ascii_digit() => {
            p.skip(2).number()?;
            p.expect("p")?;
            function_parameter(p)
        }
        [b'u', _] => p.skip(1).parse_form("%(%)", &[source_name, |p| p.list_node(argument)]),
        _ => operation(p),
    })
}

fn expressions(p: &mut Parser) -> Option<Id> {
    p.list_node(expression)
}

fn operation(p: &mut Parser) -> Option<Id> {
    match p.take(2)? {
        "gs" => p.parse_form("::%", &[expression]),
        "cl" => p.parse_form("^(%)", &[callee, expressions]),
        "cp" => p.parse_form("(%)(%)", &[expression, expressions]),
        "ix" => p.parse_form("^[%]", &[expression, expression]),
        "dt" => p.parse_form("^.^", &[expression, member]),
        "pt" => p.parse_form("^->^", &[expression, member]),
        "qu" => p.parse_form("^?^ : ^", &[expression, expression, expression]),
        // The parentheses keep it from closing a list of template arguments.
        "gt" => p.parse_form("(^>^)", &[expression, expression]),
        "ad" => p.parse_form("&^", &[addressed]),
        "pp" if p.eat("_") => p.parse_form("++^", &[expression]),
        "mm" if p.eat("_") => p.parse_form("--^", &[expression]),
        "pp" => p.parse_form("^++", &[expression]),
        "mm" => p.parse_form("^--", &[expression]),
        "nw" | "na" => new(p),
        "dl" => p.parse_form("delete ^", &[expression]),
        "da" => p.parse_form("delete[] ^", &[expression]),
        "aw" => p.parse_form("co_await ^", &[expression]),
        "tw" => p.parse_form("throw ^", &[expression]),
        "tr" => Some(p.text("throw")),
        "cv" => p.parse_form("(%)^", &[type_, |p| if p.eat("_") { expressions(p) } else { expression(p) }]),
        "dc" => p.parse_form("dynamic_cast<%>(%)", &[type_, expression]),
        "sc" => p.parse_form("static_cast<%>(%)", &[type_, expression]),
        "cc" => p.parse_form("const_cast<%>(%)", &[type_, expression]),
        "rc" => p.parse_form("reinterpret_cast<%>(%)", &[type_, expression]),
        "ti" => p.parse_form("typeid (%)", &[type_]),
        "te" => p.parse_form("typeid (%)", &[expression]),
        "st" => p.parse_form("sizeof (%)", &[type_]),
        "sz" => p.parse_form("sizeof ^", &[expression]),
        "at" => p.parse_form("alignof (%)", &[type_]),
        "az" => p.parse_form("alignof ^", &[expression]),
        "nx" => p.parse_form("noexcept(%)", &[expression]),
        "il" => expressions(p).map(|items| p.primary("{%}", &[items])),
        "tl" => {
            let operands = [type_(p)?, expressions(p)?];
            Some(p.primary("%{%}", &operands))
        }
        "di" => p.parse_form(".%%", &[source_name, designated]),
        "dx" => p.parse_form("[%]%", &[expression, designated]),
        "dX" => p.parse_form("[% ... %]%", &[expression, expression, designated]),
        "sp" => expression(p).map(|pattern| p.add(Node::Expansion(pattern))),
        "sP" => p.list(argument).map(|items| p.add(Node::PackLength(items))),
        "sZ" => {
            let pack = expression(p)?;
            let items = [p.add(Node::Expansion(pack))];
            let items = p.tree.add_list(items.into_iter());
            Some(p.add(Node::PackLength(items)))
        }
        "sy" => p.parse_form("^...[%]", &[expression, expression]),
        "fl" => p.parse_form("(...%^)", &[sign, expression]),
        "fr" => {
            let (sign, pack) = (sign(p)?, expression(p)?);
            Some(p.form("(^%...)", &[pack, sign]))
        }
        "fL" | "fR" => {
            let (sign, left, right) = (sign(p)?, expression(p)?, expression(p)?);
            let middle = p.form("%...%", &[sign, sign]);
            Some(p.form("(^%^)", &[left, middle, right]))
        }
        "so" => subobject(p),
        "mc" => {
            let cast = p.parse_form("(%)^", &[type_, expression])?;
            offset(p)?;
            p.expect("E").map(|()| cast)
        }
        "rq" => p.list(requirement).map(|_| p.text("requires {...}")),
        "rQ" => {
            p.list_while(|p| !p.eat("_"), type_)?;
            p.list(requirement).map(|_| p.text("requires {...}"))
        }
        code => {
            let (sign, fixity) = operator(code)?;
            let (sign, first) = (p.text(sign), expression(p)?);
            match fixity {
                Fixity::Prefix => Some(p.form("%^", &[sign, first])),
                Fixity::Infix => expression(p).map(|second| p.form("^%^", &[first, sign, second])),
                Fixity::Special => None,
            }
        }
    }
}

/// A function that is called is shown without its parameter types.
fn callee(p: &mut Parser) -> Option<Id> {
    let id = expression(p)?;
    Some(if let Node::Function { name, .. } = p.tree.node(id) { *name } else { id })
}

/// The operand of `&`, which c++filt shortens to `A::f` where there are no qualifiers or template arguments.
fn addressed(p: &mut Parser) -> Option<Id> {
    let id = expression(p)?;
    match *p.tree.node(id) {
        Node::Function { name, arguments: None, signature }
            if signature.qualifiers == Qualifiers::NONE && matches!(p.tree.node(name), Node::Nested(..)) =>
        {
            Some(name)
        }
        _ => Some(id),
    }
}

/// What follows `.` or `->`. Older g++ writes an operator without `on`, and a destructor as `~` and a type.
fn member(p: &mut Parser) -> Option<Id> {
    match &p.peek_two() {
        b"sr" | b"gs" | [b'L', _] => expression(p),
        [b'c', b'o'] if p.ahead(2) != b'E' => p.skip(2).parse_form("~%", &[type_]),
        _ => unresolved_member(p, None),
    }
}

/// What follows a designator: another, or the value.
fn designated(p: &mut Parser) -> Option<Id> {
    if matches!(&p.peek_two(), b"di" | b"dx" | b"dX") {
        expression(p)
    } else {
        p.parse_form("=^", &[expression])
    }
}

fn new(p: &mut Parser) -> Option<Id> {
    let placement = p.list_while(|p| !p.eat("_"), expression)?;
    let form = if p.tree.items(placement).is_empty() { "new %%%" } else { "new (%) %%" };
    let (placement, object) = (p.add(Node::List(placement)), type_(p)?);
    let initializer = match &p.peek_two() {
        b"pi" => p.skip(2).parse_form("(%)", &[expressions])?,
        b"il" => expression(p)?,
        _ => p.expect("E").map(|()| p.text(""))?,
    };
    Some(p.form(form, &[placement, object, initializer]))
}

/// A part of a variable, given by its type and offset.
fn subobject(p: &mut Parser) -> Option<Id> {
    let (part, whole, offset) = (type_(p)?, expression(p)?, offset(p)?);
    while p.eat("_") {
        p.digits()?;
    }
    p.eat("p");
    p.expect("E")?;
    Some(p.form("^.<% at offset %>", &[whole, part, offset]))
}

fn offset(p: &mut Parser) -> Option<Id> {
    let form = if p.eat("n") { "-%" } else { "%" };
    let digits = p.digits()?;
    let digits = p.text(if digits.is_empty() { "0" } else { digits });
    Some(p.form(form, &[digits]))
}

/// `<requirement>`
fn requirement(p: &mut Parser) -> Option<Id> {
    match p.take(1)? {
        "T" => type_(p),
        "Q" => expression(p),
        "X" => {
            let required = expression(p)?;
            p.eat("N");
            if p.eat("R") {
                plain_name(p)?;
            }
            Some(required)
        }
        _ => None,
    }
}

fn function_parameter(p: &mut Parser) -> Option<Id> {
    if p.eat("T") {
        return Some(p.add(Node::Name("this")));
    }
    cv_qualifiers(p);
    let number = Node::Number(p.ordinal()?);
    let number = p.add(number);
    Some(p.primary("{parm#%}", &[number]))
}

/// An `<unresolved-name>` after its `sr`. Scopes that are written as a type become candidates, and scopes that
/// are written as a series of identifiers do not.
fn scoped_name(p: &mut Parser) -> Option<Id> {
    let scope = if p.peek().is_ascii_digit() && !p.departs(Reading::SCOPE_IS_TYPE) {
        p.from_clang = true;
        qualifier_levels(p, None)?
    } else if p.from_clang && p.eat("N") {
        let first = type_(p)?;
        qualifier_levels(p, Some(first))?
    } else {
        type_(p)?
    };
    unresolved_member(p, Some(scope))
}

fn qualifier_levels(p: &mut Parser, mut scope: Option<Id>) -> Option<Id> {
    while !p.eat("E") {
        let level = source_name(p)?;
        let level = abi_tags(p, level)?;
        let level = p.nested(scope, level);
        scope = Some(with_any_arguments(p, level)?);
    }
    scope
}

/// `<base-unresolved-name>`
fn unresolved_member(p: &mut Parser, scope: Option<Id>) -> Option<Id> {
    let name = match &p.peek_two() {
        [b'0'..=b'9', _] => source_name(p)?,
        b"dn" if p.ahead(2).is_ascii_digit() => p.skip(2).parse_form("~%", &[source_name])?,
        b"dn" => p.skip(2).parse_form("~%", &[type_])?,
        b"on" => operator_name(p.skip(2))?,
        _ => operator_name(p)?,
    };
    let name = abi_tags(p, name)?;
    let name = p.nested(scope, name);
    with_any_arguments(p, name)
}

/// `<expr-primary>`
pub(super) fn literal(p: &mut Parser) -> Option<Id> {
    p.expect("L")?;
    let id = if p.eat("_Z") || p.eat("Z") { encoding(p)? } else { value(p)? };
    p.expect("E").map(|()| id)
}

fn value(p: &mut Parser) -> Option<Id> {
    let code = p.peek_two();
    let kind = type_(p)?;
    let digits = p.take_while(|byte| byte != b'E')?;
    let text = p.text(digits.strip_prefix('n').unwrap_or(digits));
    let number = if digits.starts_with('n') { p.form("-%", &[text]) } else { text };
    Some(match (&code, digits) {
        (b"Dn", "") => kind,
        ([b'A', _], "") => p.form("\"<%>\"", &[kind]),
        (_, "") => p.primary("%{}", &[kind]),
        ([b'b', _], "0") => p.text("false"),
        ([b'b', _], "1") => p.text("true"),
        ([b'i', _], _) => number,
        ([b'j', _], _) => p.form("%u", &[number]),
        ([b'l', _], _) => p.form("%l", &[number]),
        ([b'm', _], _) => p.form("%ul", &[number]),
        ([b'x', _], _) => p.form("%ll", &[number]),
        ([b'y', _], _) => p.form("%ull", &[number]),
        // The digits of a floating-point number are its bytes in hexadecimal.
        ([b'f' | b'd' | b'e' | b'g', _] | b"DF" | b"Dh", _) => p.form("(%)[%]", &[kind, number]),
        _ => p.form("(%)%", &[kind, number]),
    })
}
