//! Finds hundreds of long literals, in either case, by looking at every eighth place of a text.
//!
//! Wherever a phrase stands, one of its first eight pieces of five bytes begins at a multiple of eight. So only those
//! places are tested, against a flag for each such piece, and the cost does not grow with the number of phrases.

use foldhash::HashMap;

const WORD: usize = 8;
const BLOCK: usize = 8 * WORD;
const PIECE: usize = 5;
pub const SHORTEST: usize = WORD + PIECE - 1;
const FILTER_BITS: u32 = 18;
/// It makes a capital small, and equal bytes stay equal.
const SMALL: u64 = 0x2020_2020_2020_2020;

pub struct Phrases {
    filter: Box<[bool; 1 << FILTER_BITS]>,
    phrases: Vec<Vec<u8>>,
    /// The phrases that hold a word, each with its offset there.
    by_word: HashMap<u64, Vec<(usize, usize)>>,
}

/// The piece with which a word begins.
#[inline(always)]
fn folded(word: &[u8; WORD]) -> u64 {
    (u64::from_le_bytes(*word) | SMALL) << (8 * (WORD - PIECE))
}

fn padded(bytes: &[u8]) -> [u8; WORD] {
    std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
}

#[inline(always)]
fn slot(word: u64) -> usize {
    (word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - FILTER_BITS)) as usize
}

impl Phrases {
    /// Each must have [`SHORTEST`] bytes.
    pub fn new(phrases: Vec<Vec<u8>>) -> Self {
        let (mut filter, mut by_word) = (Box::new([false; _]), HashMap::<_, Vec<_>>::default());
        for (number, phrase) in phrases.iter().enumerate() {
            for (offset, word) in phrase.windows(PIECE).map(|it| folded(&padded(it))).take(WORD).enumerate() {
                filter[slot(word)] = true;
                by_word.entry(word).or_default().push((number, offset));
            }
        }
        Self { filter, phrases, by_word }
    }

    /// An offset within the first phrase, among those that begin at `start` or later and before about `end`.
    #[inline]
    pub fn find(&self, text: &[u8], start: usize, end: usize) -> Option<usize> {
        let (blocks, _) = text[start..text.len().min(end + BLOCK)].as_chunks::<BLOCK>();
        let may_be = |word: &[u8; WORD]| self.filter[slot(folded(word))];
        let first_in = |from: usize, to: usize| {
            (from..to.min(text.len())).step_by(WORD).find(|&at| {
                let word = text[at..].first_chunk().copied().unwrap_or_else(|| padded(&text[at..]));
                may_be(&word) && self.is_at(text, at, &word)
            })
        };
        for (at, block) in (start..).step_by(BLOCK).zip(blocks) {
            // One branch for the whole block.
            if block.as_chunks().0.iter().fold(false, |any, word| any | may_be(word))
                && let found @ Some(_) = first_in(at, at + BLOCK)
            {
                return found;
            }
        }
        first_in(start + blocks.len() * BLOCK, end + WORD)
    }

    fn is_at(&self, text: &[u8], at: usize, word: &[u8; WORD]) -> bool {
        self.by_word.get(&folded(word)).into_iter().flatten().any(|&(number, offset)| {
            let phrase = &self.phrases[number];
            let there = at.checked_sub(offset).and_then(|start| text.get(start..start + phrase.len()));
            there.is_some_and(|there| there.eq_ignore_ascii_case(phrase))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_phrase_is_found_at_any_offset_and_only_whole() {
        let phrases = Phrases::new(vec![b"GPU has fallen off".into(), b"just twelve!".into()]);
        for offset in 0..100 {
            for (phrase, is_found) in
                [("gpu HAS fallen off", true), ("just twelve!", true), ("GPU has fallen of", false)]
            {
                let text = format!("{}{phrase}", "x".repeat(offset));
                let found = phrases.find(text.as_bytes(), 0, offset + 1);
                assert_eq!(found.is_some(), is_found, "{text}");
                assert!(found.is_none_or(|at| (offset..text.len()).contains(&at)));
            }
        }
    }
}
