//! Drives scanners over one source: over its chunks side by side, or over each text that it holds.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rayon::prelude::*;

use super::chunk_scan::ChunkScan;
use super::kept::Kept;
use super::scanner::{Experience, Scanner};
use crate::blocks::Spill;
use crate::control::Control;
use crate::events::{Catalogue, MEMORY};
use crate::read::{self, Chunk, Lines, PipeWatch, Problem, Seen, Source, TAIL, Text};

/// How much is kept of the end of a text that is costly to read again. An archive may have thousands of members.
const RECENT: usize = 1 << 20;
const RECENT_OF_MEMBER: usize = 2 * TAIL;

pub struct Reader<'a> {
    pub number: usize,
    pub source: &'a Source,
    pub catalogue: &'a Catalogue,
    pub spill: &'a Spill,
    pub control: &'a Control,
    pub is_plain: bool,
    /// That of the scanners that are done.
    pub experience: &'a Mutex<Vec<Experience>>,
}

/// A scan of neighbouring chunks.
struct Reading<'a> {
    scanner: Scanner<'a>,
    /// What the reader knows and the scanner does not.
    found: ChunkScan,
    kept: Option<Kept>,
}

impl<'a> Reader<'a> {
    /// Hands each text's scan to `take`, with its path within the source. A scanner keeps to `most_joined` chunks.
    pub fn read(
        &self,
        chunk_size: u64,
        most_joined: usize,
        mut take: impl FnMut(PathBuf, ChunkScan, Option<Kept>),
    ) {
        let size = self.source.size();
        let pause =
            |lines: &[u8], wanted| Scanner::new(0, self.catalogue, &Spill::default()).pause(lines, wanted);
        let chunks = read::plan(self.source, chunk_size, MEMORY, pause);
        if !chunks.is_empty() {
            return take(PathBuf::new(), self.read_chunks(chunks, most_joined), None);
        }
        self.source.walk(self.control, &mut |member, text| {
            let mut reading = self.start();
            match text {
                Ok(text) => self.extend(&mut reading, text, member, size.is_some(), &AtomicBool::default()),
                Err(problem) => reading.found.problem = Some(problem),
            }
            let kept = reading.kept.take();
            let mut chunk = self.finish(reading);
            if chunk.is_verbatim && chunk.problem.is_none() && size > Some(chunk.bytes) {
                // A file in /proc or /sys is smaller than it says, and stays so.
                chunk.problem = (self.source.size() != size).then(Problem::shrunk);
            }
            let is_log =
                chunk.is_telling() || member.extension().is_some_and(|it| it == "out" || it == "err");
            take(member.to_owned(), chunk, kept);
            if is_log { Seen::Log } else { Seen::Other }
        });
    }

    fn read_chunks(&self, chunks: Vec<Chunk>, most_joined: usize) -> ChunkScan {
        let is_refused = AtomicBool::default();
        let add = |mut reading: Reading<'a>, chunk: Chunk| {
            if reading.found.problem.is_none() {
                let read = |text: Text| self.extend(&mut reading, text, Path::new(""), true, &is_refused);
                let failure = chunk.read(self.source, self.control, read).err();
                reading.found.problem = reading.found.problem.take().or(failure);
            }
            reading
        };
        // A thread keeps its scanner over neighbouring chunks. A new one has to learn every rank's lines.
        let readings = chunks.into_par_iter().with_max_len(most_joined).fold(|| self.start(), add);
        let scans: Vec<ChunkScan> = readings.map(|it| self.finish(it)).collect();
        scans.into_iter().reduce(|whole, next| whole.join(next, self.catalogue)).unwrap_or_default()
    }

    fn start(&self) -> Reading<'a> {
        let mut scanner = Scanner::new(self.number, self.catalogue, self.spill);
        scanner.exchange(&mut self.experience.lock().ok().and_then(|mut it| it.pop()).unwrap_or_default());
        Reading { scanner, found: ChunkScan::default(), kept: None }
    }

    fn finish(&self, mut reading: Reading) -> ChunkScan {
        let mut experience = Experience::default();
        reading.scanner.exchange(&mut experience);
        self.experience.lock().into_iter().zip([experience]).for_each(|(mut all, own)| all.push(own));
        reading.finish()
    }

    /// Once one chunk `is_refused`, the others need not be read.
    fn extend(
        &self,
        reading: &mut Reading,
        text: Text,
        member: &Path,
        is_file: bool,
        is_refused: &AtomicBool,
    ) {
        let Reading { scanner, found, kept } = reading;
        if text.is_dump {
            match text.into_dump() {
                Ok(dump) => found.dump = Some(dump),
                Err(problem) => found.problem = Some(problem),
            }
            return;
        }
        let (is_costly, is_member) = (!text.is_verbatim || !is_file, member != Path::new(""));
        let mut lines = Lines::new(text.reader);
        let mut pipe = (!is_file).then(|| PipeWatch::new(&self.source.known));
        while !is_refused.load(Relaxed) {
            if is_costly {
                // Until the end is near, keeping that much would only push the decoder out of the cache.
                let near = if text.meter.left() <= RECENT as u64 { RECENT } else { TAIL };
                lines.remember(if is_member { RECENT_OF_MEMBER } else { near });
            }
            let Some(run) = lines.next_run() else { break };
            if let Some(places) = &text.places {
                kept.get_or_insert_default().add(run, &places.take(), self.spill);
            }
            let before = scanner.effort();
            if self.is_plain {
                scanner.feed_plainly(run)
            } else {
                scanner.feed(run)
            }
            text.meter.spend(scanner.effort() - before);
            if let Some(pipe) = &mut pipe {
                pipe.feed(run);
            }
            if let Err(limit) = scanner.check() {
                is_refused.store(true, Relaxed);
                found.problem = Some(limit.into());
                return;
            }
        }
        found.problem = lines.take_failure().map(Problem::from);
        found.recent = is_costly.then(|| self.spill.put(&lines.recent()));
        found.is_verbatim = text.is_verbatim;
        found.record_times = text.record_times.take();
        found.piped = pipe.map(PipeWatch::finish);
    }
}

impl Reading<'_> {
    fn finish(self) -> ChunkScan {
        let ChunkScan { problem, recent, is_verbatim, dump, piped, record_times, .. } = self.found;
        match problem {
            Some(Problem::Refused(_)) => ChunkScan { problem, ..ChunkScan::default() },
            _ => {
                ChunkScan { problem, recent, is_verbatim, dump, piped, record_times, ..self.scanner.finish() }
            }
        }
    }
}
