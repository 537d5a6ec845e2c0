//! The fastest path: whole records that have fitted a template, with holes for their digits.
//!
//! A template's fields are read one after another, and each waits for the length of the one before. A stencil knows
//! where they all stand.

use std::ops::Range;

use hashbrown::HashTable;

use super::chunk_scan::WriterId;
use crate::parse::call::{Call, mix};
use crate::parse::cursor::is_hex;
use crate::parse::record::MARKER;
use crate::parse::wide::{self, BLOCK};

/// More would not stay in the processor's cache, and then templates are quicker.
const CAPACITY: usize = 1 << 11;
/// As opCount gains digits, stencils go out of use. All are forgotten once so many lines have been turned away.
const PATIENCE: usize = 1 << 18;
/// A record ends within a block from here, counted from its marker.
const EARLIEST_END: usize = 120;

/// What a known line means, but for the fields that vary.
#[derive(Clone, Copy, Debug)]
pub struct Meaning {
    pub call: Call,
    pub writer: WriterId,
    pub track: usize,
}

/// Where the parts of a record stand in its line.
#[derive(Clone, Copy)]
pub struct Fields {
    pub marker: u16,
    pub op_count_digits: u8,
    pub count: u16,
    pub count_digits: u8,
    /// The length of the launcher's prefix if that holds a time, or else 0.
    pub timed_prefix: u16,
}

pub struct Stencil {
    /// Where it is in `Stencils::blocks`.
    start: u32,
    pub fields: Fields,
    pub meaning: Meaning,
}

/// A line that may be a record, by where it ends and by a hash of what tells most records apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Outline {
    key: u64,
    pub length: usize,
}

impl Outline {
    /// The line is expected to end where one with its marker at `usual_marker` would, so that neither search waits for
    /// the other.
    #[inline(always)]
    pub fn new(text: &[u8], marker: usize, usual_marker: usize) -> Option<Self> {
        let earliest = usual_marker + EARLIEST_END;
        let length = earliest + wide::newline(text.get(earliest..)?.first_chunk()?)? + 1;
        let (name, tail) = (text[..marker].last_chunk::<32>()?, text[..length].last_chunk::<72>()?);
        let word = |bytes: &[u8], at: usize| {
            u64::from_le_bytes(bytes[at..].first_chunk().copied().unwrap_or_default())
        };
        // The process and the operation; the datatype, the reduction and the root; the communicator and the stream.
        let key = mix(word(name, 0), word(name, 24) ^ length as u64)
            ^ mix(word(tail, 0) ^ word(tail, 8).rotate_left(3), word(tail, 16))
            ^ mix(word(tail, 30), word(tail, 64)).rotate_left(5);
        Some(Self { key, length })
    }
}

#[derive(Default)]
pub struct Stencils {
    table: HashTable<(Outline, u32)>,
    known: Vec<Stencil>,
    blocks: Vec<wide::Bounds>,
    turned_away: usize,
}

impl Stencils {
    #[inline(always)]
    pub fn find(&self, outline: Outline) -> Option<u32> {
        self.table.find(outline.key, |it| it.0 == outline).map(|it| it.1)
    }

    /// The stencil with this number and length, if `text` begins with a record that fits it.
    #[inline(always)]
    pub fn fitted(&self, text: &[u8], number: u32, length: usize) -> Option<&Stencil> {
        let stencil = &self.known[number as usize];
        let bounds = &self.blocks[stencil.start as usize..][..length.div_ceil(BLOCK)];
        let hexadecimals = text.get(usize::from(stencil.fields.marker) + MARKER.len()..)?.first_chunk()?;
        (wide::is_within(text.as_chunks().0.get(..bounds.len())?, bounds)
            && wide::has_none_between_hex_digits(hexadecimals))
        .then_some(stencil)
    }

    /// No number that was found before this may be used after it.
    pub fn renew(&mut self) {
        if self.turned_away > PATIENCE {
            *self = Self::default();
        }
    }

    /// `text` begins with a whole record of this outline.
    #[cold]
    pub fn learn(&mut self, text: &[u8], outline: Outline, fields: Fields, meaning: Meaning) {
        let Outline { key, length } = outline;
        if self.table.len() == CAPACITY || self.find(outline).is_some() {
            self.turned_away += 1;
            return;
        }
        let (first, count) = (usize::from(fields.marker) + MARKER.len(), usize::from(fields.count));
        let run = |at: usize| at..at + text[at..].iter().take_while(|&&it| is_hex(it)).count();
        let buffers = (first..count).filter(|&at| text[at..].starts_with(b"0x")).map(|at| run(at + 2));
        let hexadecimals: Vec<Range<usize>> = [run(first)].into_iter().chain(buffers).collect();
        if hexadecimals.iter().any(|it| it.end > first + BLOCK) {
            return;
        }
        let start = self.blocks.len();
        self.blocks.resize(start + length.div_ceil(BLOCK), wide::Bounds::ANY);
        let mut allow =
            |at: usize, lowest, highest| self.blocks[start + at / BLOCK].set(at % BLOCK, lowest, highest);
        (0..length).for_each(|at| allow(at, text[at], text[at]));
        hexadecimals.into_iter().flatten().for_each(|at| allow(at, b'0', b'f'));
        let time = (0..fields.timed_prefix.into()).filter(|&at| text[at].is_ascii_digit());
        time.chain(count..count + usize::from(fields.count_digits)).for_each(|at| allow(at, b'0', b'9'));
        self.table.insert_unique(key, (outline, self.known.len() as u32), |it| it.0.key);
        self.known.push(Stencil { start: start as u32, fields, meaning });
    }
}
