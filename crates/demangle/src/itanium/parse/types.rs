//! Types. All but the built-in ones become candidates for substitution, inner ones first.

use super::Parser;
use super::expression::expression;
use super::name::{plain_name, source_name, unscoped_name};
use super::template::{argument, parameter, with_any_arguments};
use crate::itanium::tree::{Id, List, Node, Qualifiers, Signature};

/// `<type>`
pub(super) fn type_(p: &mut Parser) -> Option<Id> {
    if let Some(text) = builtin(p) {
        return Some(p.text(text));
    }
    p.descend(|p| match &p.peek_two() {
        b"DF" => binary_float(p.skip(2)),
        [b'S', _] => {
            let (name, is_new) = unscoped_name(p)?;
            if is_new {
                Some(p.candidate(name.id))
            } else {
                Some(name.id).filter(|id| p.variable != Some(*id))
            }
        }
        _ => {
            let id = compound(p)?;
            Some(p.candidate(id))
        }
    })
}

fn builtin(p: &mut Parser) -> Option<&'static str> {
    let code = p.peek_two();
    let text = match &code {
        [b'v', _] => "void",
        [b'w', _] => "wchar_t",
        [b'b', _] => "bool",
        [b'c', _] => "char",
        [b'a', _] => "signed char",
        [b'h', _] => "unsigned char",
        [b's', _] => "short",
        [b't', _] => "unsigned short",
        [b'i', _] => "int",
        [b'j', _] => "unsigned int",
        [b'l', _] => "long",
        [b'm', _] => "unsigned long",
        [b'x', _] => "long long",
        [b'y', _] => "unsigned long long",
        [b'n', _] => "__int128",
        [b'o', _] => "unsigned __int128",
        [b'f', _] => "float",
        [b'd', _] => "double",
        [b'e', _] => "long double",
        [b'g', _] => "__float128",
        [b'z', _] => "...",
        b"Df" => "decimal32",
        b"Dd" => "decimal64",
        b"De" => "decimal128",
        b"Dh" => "half",
        b"Du" => "char8_t",
        b"Ds" => "char16_t",
        b"Di" => "char32_t",
        b"Da" => "auto",
        b"Dc" => "decltype(auto)",
        b"Dn" => "decltype(nullptr)",
        _ => return None,
    };
    p.skip(if code[0] == b'D' { 2 } else { 1 });
    Some(text)
}

fn binary_float(p: &mut Parser) -> Option<Id> {
    if p.eat("16b") {
        return Some(p.text("std::bfloat16_t"));
    }
    let bits = Node::Number(p.number()?);
    let bits = p.add(bits);
    let form = if p.eat("x") { "_Float%x" } else { p.expect("_").map(|()| "_Float%")? };
    Some(p.form(form, &[bits]))
}

fn compound(p: &mut Parser) -> Option<Id> {
    let node = match &p.peek_two() {
        [b'P', _] => Node::Pointer(type_(p.skip(1))?),
        [code @ (b'R' | b'O'), _] => Node::Reference { target: type_(p.skip(1))?, rvalue: *code == b'O' },
        [b'M', _] => Node::MemberPointer { class: type_(p.skip(1))?, member: type_(p)? },
        [b'A', _] => Node::Array { length: dimension(p.skip(1))?, element: type_(p)? },
        b"Dp" => Node::Expansion(type_(p.skip(2))?),
        [b'r' | b'V' | b'K', _] => {
            let qualifiers = cv_qualifiers(p);
            if is_function(p) { function(p, qualifiers)? } else { Node::Qualified(type_(p)?, qualifiers) }
        }
        _ if is_function(p) => function(p, Qualifiers::NONE)?,
        b"Ts" | b"Tu" | b"Te" => return plain_name(p.skip(2)),
        [b'T', _] => {
            let parameter = parameter(p)?;
            if p.peek() != b'I' || !p.parameter_takes_arguments() {
                return Some(parameter);
            }
            p.candidate(parameter);
            return with_any_arguments(p, parameter);
        }
        b"Dt" | b"DT" => return decltype(p),
        [b'C' | b'G' | b'D' | b'u', _] | [b'U', b'0'..=b'9'] => return extension(p),
        [b'0'..=b'9' | b'N' | b'Z' | b'U' | b'W' | b'L', _] => return plain_name(p),
        _ => return None,
    };
    Some(p.add(node))
}

/// The types that come from C, from vendors and from the newest standards.
fn extension(p: &mut Parser) -> Option<Id> {
    match &p.peek_two() {
        [b'C', _] => p.skip(1).parse_form("% _Complex", &[type_]),
        [b'G', _] => p.skip(1).parse_form("% _Imaginary", &[type_]),
        b"DB" => p.skip(2).parse_form("_BitInt(%)", &[dimension]),
        b"DU" => p.skip(2).parse_form("unsigned _BitInt(%)", &[dimension]),
        b"Dk" => p.skip(2).parse_form("% auto", &[plain_name]),
        b"DK" => p.skip(2).parse_form("% decltype(auto)", &[plain_name]),
        b"Dy" => p.skip(2).parse_form("(%)...[%]", &[type_, expression]),
        b"Dv" => {
            p.skip(2).eat("_");
            let operands = [dimension(p)?, type_(p)?];
            Some(p.form("% __vector(%)", &[operands[1], operands[0]]))
        }
        [b'u', _] => {
            let name = source_name(p.skip(1))?;
            if !p.eat("I") {
                return Some(name);
            }
            let operands = p.list_node(argument)?;
            Some(p.form("%(%)", &[name, operands]))
        }
        [b'U', _] => {
            let qualifier = source_name(p.skip(1))?;
            let qualifier = with_any_arguments(p, qualifier)?;
            let qualified = type_(p)?;
            Some(p.add(Node::VendorQualified(qualified, qualifier)))
        }
        _ => None,
    }
}

/// A number, an expression or nothing, and then `_`.
fn dimension(p: &mut Parser) -> Option<Id> {
    let length = match p.peek() {
        b'0'..=b'9' | b'_' => p.digits().map(|digits| p.text(digits))?,
        _ => expression(p)?,
    };
    p.expect("_").map(|()| length)
}

/// `<decltype>`
pub(super) fn decltype(p: &mut Parser) -> Option<Id> {
    let id = p.skip(2).parse_form("decltype (%)", &[expression])?;
    p.expect("E").map(|()| id)
}

pub(super) fn cv_qualifiers(p: &mut Parser) -> Qualifiers {
    let codes = [("r", Qualifiers::RESTRICT), ("V", Qualifiers::VOLATILE), ("K", Qualifiers::CONST)];
    codes.into_iter().filter(|(code, _)| p.eat(code)).fold(Qualifiers::NONE, |all, (_, one)| all.with(one))
}

pub(super) fn ref_qualifier(p: &mut Parser) -> Qualifiers {
    match p.peek() {
        b'R' if p.eat("R") => Qualifiers::LVALUE,
        b'O' if p.eat("O") => Qualifiers::RVALUE,
        _ => Qualifiers::NONE,
    }
}

fn is_function(p: &Parser) -> bool {
    matches!(p.peek_two(), [b'F', _] | [b'D', b'o' | b'O' | b'w' | b'x'])
}

/// `<function-type>`, after its qualifiers.
fn function<'a>(p: &mut Parser<'a>, qualifiers: Qualifiers) -> Option<Node<'a>> {
    let mut exceptions = match &p.peek_two() {
        b"Do" => Some(p.skip(2).text(" noexcept")),
        b"DO" => Some(p.skip(2).parse_form(" noexcept(%)", &[|p| p.list_node(expression)])?),
        b"Dw" => Some(p.skip(2).parse_form(" throw(%)", &[|p| p.list_node(type_)])?),
        _ => None,
    };
    if p.eat("Dx") {
        let rest = exceptions.unwrap_or_else(|| p.text(""));
        exceptions = Some(p.form(" transaction_safe%", &[rest]));
    }
    p.expect("F")?;
    p.eat("Y");
    let result = Some(type_(p)?);
    let parameters = parameters(p)?;
    let qualifiers = qualifiers.with(ref_qualifier(p));
    p.expect("E")?;
    Some(Node::FunctionType(Signature { result, parameters, qualifiers, exceptions }))
}

/// The parameter types of a function or a lambda, of which a lone `void` stands for none.
pub(super) fn parameters(p: &mut Parser) -> Option<List> {
    let more = |p: &mut Parser| !matches!(p.peek_two(), [0 | b'E' | b'.' | b'Q', _] | [b'R' | b'O', b'E']);
    if p.eat("v") {
        return (!more(p)).then(List::default);
    }
    if more(p) { p.list_while(more, type_) } else { None }
}
