//! The parts from which loggers build their prefixes, in any order: times, levels, tags in brackets, and separators.

use super::cursor::Cursor;

const MILD: [&[u8]; 5] = [b"INFO", b"DEBUG", b"NOTICE", b"-", b"|"];
const SEVERE: [&[u8]; 6] = [b"WARNING", b"WARN", b"ERROR", b"CRITICAL", b"FATAL", b"error"];

/// Passes one part and the space after it. Also tells whether it is the level of a warning or worse.
pub fn part(mut cursor: Cursor) -> Option<(Cursor, bool)> {
    let is_severe = if cursor.literal(b"[").is_some() {
        let tag = cursor.take_while(|byte| byte != b']');
        cursor.literal(b"]").filter(|_| !tag.starts_with(b"Rank ") && !tag.starts_with(b"PG "))?;
        matches!(tag, [b'E' | b'W' | b'F', b' ' | b'0'..=b'9', ..])
            || tag.split(|byte| !byte.is_ascii_alphabetic()).any(|word| SEVERE.contains(&word))
    } else {
        let word = cursor.take_while(|byte| byte.is_ascii_alphanumeric() || b"-|:.,/".contains(&byte));
        let is_time = matches!(word, [b'0'..=b'9', b'0'..=b'9', b':' | b'-' | b'/', .., b'0'..=b'9']);
        (is_time || MILD.contains(&word) || SEVERE.contains(&word)).then(|| SEVERE.contains(&word))?
    };
    (cursor.rest.is_empty() || cursor.literal(b" ").is_some()).then_some((cursor, is_severe))
}
