//! What the two ends of a text say about which text it is.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::export::is_bare_json;
use super::mark::{MARKED, Mark};
use super::own_output::is_own_output;

/// How much of a text's end is looked at, in bytes.
pub const TAIL: usize = 64 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub mark: Mark,
    /// The same with a half-written last line.
    pub whole: Mark,
    /// A hash of its first bytes, once it has enough of them.
    pub opening: Option<u64>,
    /// The same of its last bytes, without carriage returns. It stays when the text's start is cut off.
    pub closing: Option<u64>,
    /// Whether those state a time of day.
    pub is_closing_timed: bool,
    /// Whether it states a time of day. Then no other run has printed the same text.
    pub is_timed: bool,
    pub is_blank: bool,
    pub is_own_output: bool,
    /// Whether it is JSON that holds no record.
    #[serde(default)]
    pub is_bare_json: bool,
}

impl Fingerprint {
    /// `head` and `ending` are the ends of a text of `length` bytes.
    pub fn new(head: &[u8], ending: &[u8], length: u64) -> Self {
        let head = &head[..head.len().min(MARKED)];
        let last: Vec<u8> = ending.iter().rev().copied().filter(|&it| it != b'\r').take(MARKED).collect();
        Self {
            closing: (last.len() == MARKED).then(|| xxh3_64(&last)),
            is_closing_timed: has_time(&ending[ending.len().saturating_sub(MARKED)..]),
            mark: Mark::new(head, ending, length),
            whole: Mark::exact(head, ending, length),
            opening: (head.len() == MARKED).then(|| xxh3_64(head)),
            is_timed: has_time(head) || has_time(ending),
            is_blank: ending.len() as u64 == length && ending.trim_ascii().is_empty(),
            is_own_output: is_own_output(head, ending),
            is_bare_json: is_bare_json(head) && matches!(ending.trim_ascii_end().last(), Some(b'}' | b']')),
        }
    }

    pub fn of_dump(mark: Mark) -> Self {
        Self { mark, whole: mark, is_timed: true, ..Self::default() }
    }
}

/// A time limit ends in 00, and a PCI address has more digits before its first colon.
fn has_time(text: &[u8]) -> bool {
    memchr::memchr_iter(b':', text).filter(|&at| at >= 2).any(|at| {
        let is_after_digit = at >= 3 && text[at - 3].is_ascii_digit();
        matches!(
            text[at - 2..],
            [b'0'..=b'2', b'0'..=b'9', _, b'0'..=b'5', b'0'..=b'9', b':', tens @ b'0'..=b'5', ones @ b'0'..=b'9', ..]
                if !is_after_digit && [tens, ones] != *b"00"
        )
    })
}
