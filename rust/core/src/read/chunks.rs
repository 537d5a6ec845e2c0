//! Cuts a large plain file into chunks that can be scanned side by side.
//!
//! A cut is made only at the start of a line, and only where the scanner would carry nothing across it. That
//! is why the result does not depend on where the cuts fall.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rayon::prelude::*;

use super::content::{Content, HEAD_LENGTH};
use super::export::Export;
use super::meter::Meter;
use super::unwrap::Form;
use super::{Problem, Source, Text};
use crate::control::Control;

/// How far past the ideal offset a cut is looked for.
const SEARCH: u64 = 64 << 10;

/// A byte range of a plain file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chunk(Range<u64>);

impl Chunk {
    pub fn read(&self, source: &Source, control: &Control, reader: impl FnOnce(Text)) -> Result<(), Problem> {
        let (mut file, meter) = (source.open()?, Meter::new(control, None));
        file.seek(SeekFrom::Start(self.0.start))?;
        let mut range = file.take(self.0.end - self.0.start);
        reader(Text::new(Box::new(meter.taking(&mut range)), true, &meter));
        // The file may have grown again since, and then its later chunks are of another text.
        if range.limit() > 0 { Err(Problem::shrunk()) } else { Ok(()) }
    }
}

/// The chunks, or none if the source is to be read in one piece.
///
/// `pause` gets whole lines that reach `lead` bytes or more beyond a range on each side, and returns the first line
/// start in that range across which the scanner carries nothing.
pub fn plan(
    source: &Source,
    chunk_size: u64,
    lead: u64,
    pause: impl Fn(&[u8], Range<usize>) -> Option<usize> + Sync,
) -> Vec<Chunk> {
    let Some(size) = source.size().filter(|&size| size > chunk_size) else { return Vec::new() };
    // A failure here happens again on opening, and is reported there.
    let cuts = source.open().and_then(|file| cuts(&file, size, chunk_size, lead, pause)).unwrap_or_default();
    cuts.windows(2).filter(|_| cuts.len() > 2).map(|pair| Chunk(pair[0]..pair[1])).collect()
}

fn cuts(
    file: &File,
    size: u64,
    chunk_size: u64,
    lead: u64,
    pause: impl Fn(&[u8], Range<usize>) -> Option<usize> + Sync,
) -> io::Result<Vec<u64>> {
    let read = |range: Range<u64>| {
        let mut bytes = vec![0; (range.end.min(size) - range.start) as usize];
        file.read_exact_at(&mut bytes, range.start).map(|()| bytes)
    };
    let head = read(0..HEAD_LENGTH as u64)?;
    if Content::sniff(&head) != Content::Text
        || !Form::sniff(&head).is_plain()
        || Export::sniff(&head).is_some()
    {
        return Ok(Vec::new());
    }
    // Equal chunks, so that no thread is left with a sliver.
    let step = size.div_ceil(size.div_ceil(chunk_size));
    let cut_near = |number: u64| {
        let ideal = number * step;
        let start = ideal.saturating_sub(lead + SEARCH);
        let (mut window, at) = (read(start..ideal + 2 * SEARCH + lead).ok()?, (ideal - start) as usize);
        // A last line with no newline may depend on those before it too.
        window.extend((start + window.len() as u64 == size && !window.ends_with(b"\n")).then_some(b'\n'));
        let first = if start == 0 { 0 } else { memchr::memrchr(b'\n', &window[..SEARCH as usize])? + 1 };
        let lines = window.get(first..memchr::memrchr(b'\n', &window)? + 1)?;
        Some(start + (first + pause(lines, at - first..at - first + SEARCH as usize)?) as u64)
            .filter(|&cut| cut < size)
    };
    let mut cuts: Vec<u64> =
        (1..size.div_ceil(step)).into_par_iter().filter_map(cut_near).chain([0, size]).collect();
    cuts.sort_unstable();
    cuts.dedup();
    Ok(cuts)
}
