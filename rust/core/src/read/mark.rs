//! Knows a log again by its content. Names and inodes are reused, and many logs begin with one banner.

use std::io::{self, Read, Seek, SeekFrom};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Source, Text};
use crate::control::Control;

/// How many bytes are hashed at each end.
pub const MARKED: usize = 1024;

/// The text up to some line's end, by its length and a hash of its first and last bytes. It is the same for
/// a file, for that file once it has grown, and for a compressed copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mark {
    pub length: u64,
    pub digest: u64,
}

impl Mark {
    /// `head` and `tail` are the ends of a text of `length` bytes. A half-written last line is left out.
    pub fn new(head: &[u8], tail: &[u8], length: u64) -> Self {
        let end = memchr::memrchr(b'\n', tail).map_or(tail.len(), |at| at + 1);
        let is_marked = end >= MARKED || tail.len() as u64 == length;
        let end = if is_marked { end } else { tail.len() };
        Self::exact(head, &tail[..end], length - (tail.len() - end) as u64)
    }

    pub fn exact(head: &[u8], tail: &[u8], length: u64) -> Self {
        let span = length.min(MARKED as u64) as usize;
        let ends = [&head[..span.min(head.len())], &tail[tail.len().saturating_sub(span)..]];
        Self { length, digest: xxh3_64(&ends.concat()) }
    }

    /// Whether the source still begins with the marked text.
    pub fn holds(self, source: &Source) -> bool {
        let (span, control) = (self.length.min(MARKED as u64), Control::default());
        let read = |mut text: Text| -> io::Result<bool> {
            let (mut head, mut tail) = (Vec::new(), Vec::new());
            text.reader.by_ref().take(span).read_to_end(&mut head)?;
            if text.is_verbatim {
                let mut file = source.open()?;
                file.seek(SeekFrom::Start(self.length - span))?;
                file.take(span).read_to_end(&mut tail)?;
            } else {
                let mut whole = head.chain(text.reader);
                io::copy(&mut whole.by_ref().take(self.length - span), &mut io::sink())?;
                whole.take(span).read_to_end(&mut tail)?;
            }
            Ok(tail.len() as u64 == span && Self::exact(&head, &tail, self.length) == self)
        };
        source.size().is_some() && matches!(source.read(&control, read), Ok(Ok(true)))
    }
}
