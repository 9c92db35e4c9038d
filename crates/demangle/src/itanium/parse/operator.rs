//! The operators that a class can overload, which appear both as names and in expressions.

use super::Parser;
use super::name::source_name;
use super::types::type_;
use crate::itanium::tree::Id;

/// How an operator is written in an expression.
#[derive(Clone, Copy)]
pub(super) enum Fixity {
    Prefix,
    Infix,
    /// It has a production of its own.
    Special,
}

pub(super) fn operator(code: &str) -> Option<(&'static str, Fixity)> {
    use Fixity::{Infix, Prefix, Special};
    Some(match code {
        "nw" => (" new", Special),
        "na" => (" new[]", Special),
        "dl" => (" delete", Special),
        "da" => (" delete[]", Special),
        "aw" => (" co_await", Special),
        "cl" => ("()", Special),
        "ix" => ("[]", Special),
        "pt" => ("->", Special),
        "qu" => ("?", Special),
        "pp" => ("++", Special),
        "mm" => ("--", Special),
        "ps" => ("+", Prefix),
        "ng" => ("-", Prefix),
        "ad" => ("&", Prefix),
        "de" => ("*", Prefix),
        "co" => ("~", Prefix),
        "nt" => ("!", Prefix),
        "pl" => ("+", Infix),
        "mi" => ("-", Infix),
        "ml" => ("*", Infix),
        "dv" => ("/", Infix),
        "rm" => ("%", Infix),
        "an" => ("&", Infix),
        "or" => ("|", Infix),
        "eo" => ("^", Infix),
        "ls" => ("<<", Infix),
        "rs" => (">>", Infix),
        "aS" => ("=", Infix),
        "pL" => ("+=", Infix),
        "mI" => ("-=", Infix),
        "mL" => ("*=", Infix),
        "dV" => ("/=", Infix),
        "rM" => ("%=", Infix),
        "aN" => ("&=", Infix),
        "oR" => ("|=", Infix),
        "eO" => ("^=", Infix),
        "lS" => ("<<=", Infix),
        "rS" => (">>=", Infix),
        "eq" => ("==", Infix),
        "ne" => ("!=", Infix),
        "lt" => ("<", Infix),
        "gt" => (">", Infix),
        "le" => ("<=", Infix),
        "ge" => (">=", Infix),
        "ss" => ("<=>", Infix),
        "aa" => ("&&", Infix),
        "oo" => ("||", Infix),
        "cm" => (",", Infix),
        "pm" => ("->*", Infix),
        "ds" => (".*", Infix),
        _ => return None,
    })
}

/// `<operator-name>`
pub(super) fn operator_name(p: &mut Parser) -> Option<Id> {
    match &p.peek_two() {
        b"cv" => {
            let outer = std::mem::replace(&mut p.in_conversion, true);
            let name = p.skip(2).parse_form("operator %", &[type_]);
            p.in_conversion = outer;
            name
        }
        b"li" => p.skip(2).parse_form("operator\"\" %", &[source_name]),
        [b'v', b'0'..=b'9'] => p.skip(2).parse_form("operator %", &[source_name]),
        _ => p.parse_form("operator%", &[sign]),
    }
}

/// An operator's code, as the text of its sign.
pub(super) fn sign(p: &mut Parser) -> Option<Id> {
    let (sign, _) = operator(p.take(2)?)?;
    Some(p.text(sign))
}
