//! The text of an export's stream, and where each line stood. To read it again would sort the whole export.

use crate::blocks::{Extent, Spill};
use crate::read;

#[derive(Clone, Default)]
pub struct Kept {
    /// Each run of lines, by the number of newlines before it.
    texts: Vec<(u64, Extent)>,
    places: Vec<(u64, Extent)>,
    lines: u64,
    placed: u64,
}

impl Kept {
    pub fn add(&mut self, run: &[u8], places: &[u64], spill: &Spill) {
        self.texts.push((self.lines, spill.put(run)));
        self.lines += memchr::memchr_iter(b'\n', run).count() as u64;
        if !places.is_empty() {
            let bytes: Vec<u8> = places.iter().flat_map(|it| it.to_le_bytes()).collect();
            self.places.push((self.placed, spill.put(&bytes)));
            self.placed += places.len() as u64;
        }
    }

    /// `lines` is sorted.
    pub fn excerpt(&self, lines: &[u64], spill: &Spill) -> Vec<(u64, Vec<u8>)> {
        let pick = |lines: &[u64]| {
            let (before, extent) = holder(&self.texts, lines[0])?;
            Some(read::pick(&spill.get(extent)[..], before + 1, lines))
        };
        let first = |line| holder(&self.texts, line).map(|it| it.0);
        lines.chunk_by(|&a, &b| first(a) == first(b)).filter_map(pick).flatten().collect()
    }

    /// The export's line.
    pub fn place(&self, line: u64, spill: &Spill) -> Option<u64> {
        let (before, extent) = holder(&self.places, line)?;
        spill.get(extent).as_chunks().0.get((line - before - 1) as usize).copied().map(u64::from_le_bytes)
    }
}

fn holder(blocks: &[(u64, Extent)], line: u64) -> Option<(u64, Extent)> {
    blocks[..blocks.partition_point(|it| it.0 < line)].last().copied()
}
