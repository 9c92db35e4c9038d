//! The headers that the user gives, in a file or in the environment.

use percent_encoding::percent_decode_str;
use ureq::http::{HeaderMap, HeaderName, HeaderValue};

/// A shorter word of a value is no secret, and hiding it would garble a message.
const SHORTEST_SECRET: usize = 7;

fn header(name: &str, value: &[u8]) -> Option<(HeaderName, HeaderValue)> {
    let mut value = HeaderValue::from_bytes(value.trim_ascii()).ok()?;
    value.set_sensitive(true);
    Some((name.trim().parse().ok()?, value))
}

/// Lines of `Name: value`. The error is the number of a line that is not one.
pub(crate) fn from_file(bytes: &[u8]) -> Result<HeaderMap, usize> {
    let text = encoding_rs::UTF_8.decode(bytes).0;
    let lines = text.lines().flat_map(|line| line.split('\r')).map(str::trim).zip(1..);
    let parse = |line: &str| line.split_once(':').and_then(|(name, value)| header(name, value.as_bytes()));
    lines
        .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'))
        .map(|(line, number)| parse(line).ok_or(number))
        .collect()
}

/// `Name=value,Name=value`, with percent escapes, as OpenTelemetry specifies. The error is the number of a pair that is not one.
pub(crate) fn from_variable(text: &str) -> Result<HeaderMap, usize> {
    let parse = |pair: &str| {
        pair.split_once('=')
            .and_then(|(name, value)| header(name, &Vec::from_iter(percent_decode_str(value))))
    };
    text.split(',')
        .zip(1..)
        .filter(|(pair, _)| !pair.trim().is_empty())
        .map(|(pair, number)| parse(pair).ok_or(number))
        .collect()
}

/// `text` without the values of `headers`, which a server may quote in an error.
pub(crate) fn redact(text: &str, headers: &HeaderMap) -> String {
    let values = Vec::from_iter(headers.values().map(|value| String::from_utf8_lossy(value.as_bytes())));
    let words =
        values.iter().flat_map(|value| value.split_whitespace()).filter(|word| word.len() >= SHORTEST_SECRET);
    words.fold(text.to_owned(), |text, word| text.replace(word, "[hidden]"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let expected = from_variable("Authorization=Bearer%20abc.def=,X-Scope-OrgID=a").unwrap();
        let plain = "# tenant\nAuthorization: Bearer abc.def=\n\nX-Scope-OrgID:a  ";
        let utf16 =
            "\u{feff}".encode_utf16().chain(plain.encode_utf16()).flat_map(u16::to_le_bytes).collect();
        let variants = [plain.into(), format!("\u{feff}{}", plain.replace('\n', "\r\n")).into_bytes(), utf16];
        assert_eq!(variants.map(|bytes| from_file(&bytes).unwrap()), [0; 3].map(|_| expected.clone()));
        assert_eq!(redact("bad token abc.def= for a", &expected), "bad token [hidden] for a");
        assert_eq!(
            (from_file(b"A: b\nonly-a-token").unwrap_err(), from_variable("a=b,c").unwrap_err()),
            (2, 2)
        );
    }
}
