//! Finds which known texts a pipe begins with. A file can be asked that later, but a pipe is read only once.

use serde::Serialize;
use xxhash_rust::xxh3::Xxh3;

use super::mark::{MARKED, Mark};

/// What was seen to pass through a pipe.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Piped {
    /// A hash of all of it.
    pub digest: u64,
    pub begins_with: Vec<Mark>,
}

pub struct PipeWatch<'a> {
    /// Those that it has yet to reach, shortest first.
    known: &'a [Mark],
    length: u64,
    hasher: Box<Xxh3>,
    head: Vec<u8>,
    last: Vec<u8>,
    begins_with: Vec<Mark>,
}

impl<'a> PipeWatch<'a> {
    /// The digest of each of `known` is a file's, of its ends, or an earlier pipe's, of all of it.
    pub fn new(known: &'a [Mark]) -> Self {
        Self { known, length: 0, hasher: Box::default(), head: vec![], last: vec![], begins_with: vec![] }
    }

    pub fn feed(&mut self, mut text: &[u8]) {
        while let [mark, later @ ..] = self.known
            && let Some((part, rest)) =
                text.split_at_checked(mark.length.saturating_sub(self.length) as usize)
        {
            self.take(part);
            if mark.digest == self.hasher.digest()
                || *mark == Mark::exact(&self.head, &self.last, self.length)
            {
                self.begins_with.push(*mark);
            }
            (text, self.known) = (rest, later);
        }
        self.take(text);
    }

    fn take(&mut self, text: &[u8]) {
        self.length += text.len() as u64;
        self.hasher.update(text);
        self.head.extend(text.iter().take(MARKED - self.head.len()));
        self.last.extend_from_slice(&text[text.len().saturating_sub(MARKED)..]);
        self.last.drain(..self.last.len().saturating_sub(MARKED));
    }

    pub fn finish(self) -> Piped {
        Piped { digest: self.hasher.digest(), begins_with: self.begins_with }
    }
}

#[cfg(test)]
mod tests {
    use xxhash_rust::xxh3::xxh3_64;

    use super::*;

    #[test]
    fn known_texts_are_found_however_the_pipe_is_cut() {
        let text: Vec<u8> = (0..2000).flat_map(|number| format!("line {number}\n").into_bytes()).collect();
        let of_file = |length: usize| Mark::exact(&text, &text[..length], length as u64);
        let of_pipe = |length: usize| Mark { length: length as u64, digest: xxh3_64(&text[..length]) };
        let other = |length| Mark { length, digest: 1 };
        let known = [of_file(7), other(7), of_pipe(3000), of_file(9000), of_pipe(text.len()), other(1 << 20)];
        for size in [1, 1000, text.len()] {
            let mut watch = PipeWatch::new(&known);
            text.chunks(size).for_each(|part| watch.feed(part));
            assert_eq!(watch.finish().begins_with, [known[0], known[2], known[3], known[4]]);
        }
    }
}
