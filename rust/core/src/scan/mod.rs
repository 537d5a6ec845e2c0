//! One pass over the logs: every source becomes its processes, their sequences of calls, and events.
//!
//! A [`Scanner`] takes bytes and yields a `ChunkScan`, which records what the lines say and concludes nothing.
//! The scans of a file's chunks are joined, and only then are host names repaired and lifetimes told
//! apart, so the result cannot depend on chunks or threads.

mod call_times;
mod chunk_scan;
mod crowds;
mod damage;
mod kept;
mod layouts;
mod lifetimes;
mod processes;
mod raw_text;
mod reading;
mod repair;
mod scanner;
mod stencils;
mod tail;
mod templates;

use std::sync::Mutex;

use rayon::prelude::*;
use serde::Serialize;

pub use chunk_scan::Class;
pub use crowds::Part;
pub use damage::Damage;
pub use lifetimes::{Creation, Sequence};
pub use processes::Process;
pub use scanner::Scanner;
pub use tail::{Surplus, Tail};

use crate::Result;
use crate::blocks::{Extent, Spill};
use crate::control::Control;
use crate::dump::Dump;
use crate::durations::Durations;
use crate::events::{Catalogue, Event};
use crate::parse::envelope::short_host;
use crate::parse::line::Line;
use crate::parse::time::Time;
use crate::place::Place;
use crate::read::{self, Fingerprint, LineIndex, Piped, Problem, RecordTimes, Source, TAIL};
use crate::secrets::masked_lines;
use crate::steps::{Log, Piece, RowView, Selection, Series};
use chunk_scan::{ChunkScan, NOBODY};
use crowds::Crowd;
use kept::Kept;
use reading::Reader;

const SMALLEST_CHUNK: u64 = 8 << 20;
const CHUNKS_PER_THREAD: u64 = 32;
const SMALL: u64 = 1 << 20;
const MOST_STEPS: usize = 1 << 16;

/// A source, and its lines after one and up to another.
pub type Stretch = (usize, u64, u64);

/// For tests. None of it changes the result.
#[derive(Clone, Copy, Debug, Default)]
pub struct Manner {
    pub chunk_size: Option<u64>,
    /// Whether to take no fast path.
    pub is_plain: bool,
}

/// What one source holds. Indices in it are local to it.
pub struct SourceScan {
    /// The number of the file that it is, or is a member of.
    pub file: usize,
    pub source: Source,
    pub problem: Option<Problem>,
    pub lines: u64,
    pub bytes: u64,
    pub processes: Vec<Process>,
    pub sequences: Vec<Sequence>,
    pub events: Vec<Event>,
    /// Lines that no signature knows, and that are errors by their shape.
    pub errors: Vec<Event>,
    pub series: Series,
    pub damage: Damage,
    pub durations: Durations,
    pub dump: Option<Dump>,
    fingerprint: Fingerprint,
    piped: Option<Piped>,
    pub record_times: RecordTimes,
    is_verbatim: bool,
    index: LineIndex,
    recent: Option<Extent>,
    kept: Option<Kept>,
    labels: Vec<String>,
}

/// A source as plain values.
#[derive(Serialize)]
pub struct SourceView<'a> {
    problem: &'a Option<Problem>,
    lines: u64,
    bytes: u64,
    torn_lines: u64,
    dump: &'a Option<Dump>,
    fingerprint: Fingerprint,
    piped: &'a Option<Piped>,
    /// The line of its last record, or 0.
    last_call: u64,
    processes: &'a [Process],
    /// Each with its number, but for those that a crowd's first stands for.
    events: Vec<(usize, &'a Event)>,
    crowds: Vec<Crowd<'a>>,
    steps: usize,
    marks: usize,
    has_losses: bool,
    has_durations: bool,
    is_exported: bool,
    /// Those of its first line and its last, which tell its pods even if it has no event.
    labels: &'a [String],
}

pub struct Scan {
    pub sources: Vec<SourceScan>,
    pub spill: Spill,
}

impl Scan {
    /// An archive gives a source for each member, and one for itself if it has a problem.
    ///
    /// Runs on the current rayon pool.
    pub fn read(
        sources: Vec<Source>,
        catalogue: &Catalogue,
        Manner { chunk_size, is_plain }: Manner,
        control: &Control,
    ) -> Result<Self> {
        let total: u64 = sources.iter().filter_map(Source::size).sum();
        control.expect(total);
        let most_joined = if chunk_size.is_some() { 1 } else { usize::MAX };
        let chunk_size = chunk_size.unwrap_or_else(|| match rayon::current_num_threads() as u64 {
            1 => u64::MAX,
            threads => (total / (threads * CHUNKS_PER_THREAD)).max(SMALLEST_CHUNK),
        });
        let (spill, experience) = (Spill::default(), &Mutex::default());
        let scan_file = |(file, source): (usize, &Source)| {
            let (mut found, reader) = (
                Vec::new(),
                Reader { number: file, source, catalogue, spill: &spill, control, is_plain, experience },
            );
            reader.read(chunk_size.max(1), most_joined, |member, chunk, kept| {
                let ending = chunk.recent.map_or_else(
                    || read::stretch(source, chunk.bytes.saturating_sub(TAIL as u64)..chunk.bytes),
                    |it| spill.get(it),
                );
                found.push(SourceScan {
                    kept,
                    ..SourceScan::new(file, Source { member, ..source.clone() }, chunk, &ending, &spill)
                });
            });
            // Of an archive that is refused or given up on, no member counts.
            let is_void = |it: &SourceScan| {
                it.source == *source && matches!(it.problem, Some(Problem::Barren(_) | Problem::Refused(_)))
            };
            if found.last().is_some_and(is_void) {
                found.drain(..found.len() - 1);
            }
            if found.is_empty() {
                let empty = ChunkScan {
                    problem: Some(Problem::Binary("an empty archive".into())),
                    ..ChunkScan::default()
                };
                found.push(SourceScan::new(file, source.clone(), empty, &[], &spill));
            }
            control.check().map(|()| found)
        };
        let files: Vec<_> =
            sources.par_iter().enumerate().with_max_len(1).map(scan_file).collect::<Result<_>>()?;
        spill.check()?;
        let mut scan = Self { sources: files.into_iter().flatten().collect(), spill };
        scan.renumber();
        Ok(scan)
    }

    /// Keeps the sources with these numbers, in this order.
    pub fn arrange(&mut self, order: &[usize]) {
        let mut sources: Vec<_> = self.sources.drain(..).map(Some).collect();
        self.sources = order.iter().filter_map(|&number| sources.get_mut(number)?.take()).collect();
        self.renumber();
    }

    fn renumber(&mut self) {
        for (number, source) in self.sources.iter_mut().enumerate() {
            source.sequences.iter_mut().for_each(|sequence| sequence.move_to(number));
        }
    }

    /// What [`Scan::read`] would find in the files now. Only a tail can quote its lines.
    pub fn of_tails<'a>(
        tails: impl Iterator<Item = &'a Tail>,
        catalogue: &Catalogue,
        with_events: bool,
    ) -> Self {
        let spill = Spill::default();
        let sources =
            tails.enumerate().map(|(number, tail)| tail.source(number, &spill, catalogue, with_events));
        Self { sources: sources.collect(), spill }
    }

    /// Whether any work on these sources is done in a moment. A member may lie deep in a large archive.
    pub fn is_small(&self, sources: impl Iterator<Item = usize>) -> bool {
        let mut last = None;
        let own = sources.filter(|&it| last.replace(it) != Some(it)).filter_map(|it| self.sources.get(it));
        own.map(|it| if it.source.member.as_os_str().is_empty() { it.bytes } else { SMALL + 1 }).sum::<u64>()
            <= SMALL
    }

    /// `stretches` are the pieces of one log, in order.
    pub fn log(&self, stretches: &[Stretch]) -> Log<'_> {
        let piece = |&(source, after, until): &Stretch| {
            let SourceScan { series, record_times: times, .. } = &self.sources[source];
            Piece { source, lines: Selection { after, until }, series, times }
        };
        Log { pieces: stretches.iter().map(piece).collect(), spill: &self.spill }
    }

    /// The masked text of each line, or `None` where its source cannot be read twice. With `at_hand`, also where
    /// it would have to be decoded again.
    pub fn excerpts(&self, places: &[Place], at_hand: bool) -> Vec<Option<String>> {
        let mut sorted = places.to_vec();
        sorted.sort_unstable();
        sorted.dedup();
        let fetch = |places: &[Place]| {
            let number = places[0].source();
            let lines: Vec<u64> = places.iter().map(|place| place.line()).collect();
            let found = self.sources[number].excerpt(&lines, &self.spill, at_hand).into_iter();
            found.map(move |(line, text)| (Place::new(number, line), text))
        };
        let texts: foldhash::HashMap<Place, String> =
            sorted.par_chunk_by(|a, b| a.source() == b.source()).flat_map_iter(fetch).collect();
        places.iter().map(|place| texts.get(place).cloned()).collect()
    }
}

impl SourceScan {
    fn excerpt(&self, lines: &[u64], spill: &Spill, at_hand: bool) -> Vec<(u64, String)> {
        if let Some(kept) = &self.kept {
            return masked_lines(kept.excerpt(lines, spill));
        }
        let recent = self.recent.map(|extent| spill.get(extent)).unwrap_or_default();
        let first = self.lines + 1 - memchr::memchr_iter(b'\n', &recent).count() as u64;
        let (early, late) = lines.split_at(lines.partition_point(|&line| line < first || recent.is_empty()));
        let mut found = read::pick(&recent[..], first, late);
        if !early.is_empty() && (self.is_verbatim || !at_hand) {
            found.extend(read::excerpt(&self.source, self.is_verbatim, &self.index, early));
        }
        masked_lines(found)
    }

    /// The line of the export that this line came from.
    pub fn exported_line(&self, line: u64, spill: &Spill) -> Option<u64> {
        self.kept.as_ref()?.place(line, spill)
    }

    /// The first `most` rows among `lines`, or the last.
    pub fn rows(
        &self,
        lines: Selection,
        only_steps: bool,
        most: usize,
        from_end: bool,
        spill: &Spill,
    ) -> Vec<RowView> {
        let rows = self.series.rows(lines, only_steps, spill);
        let rows = rows.map(|row| {
            let mut view = row.view();
            view.time = self.record_times.at(row.line).or(view.time);
            view
        });
        let mut found: Vec<_> =
            if from_end { rows.rev().take(most).collect() } else { rows.take(most).collect() };
        if from_end {
            found.reverse();
        }
        found
    }

    /// That of its record, or its own.
    pub fn time_at(&self, line: u64, spill: &Spill) -> Option<Time> {
        let own = Selection { after: line.saturating_sub(1), until: line };
        self.record_times
            .at(line)
            .or_else(|| self.series.rows(own, false, spill).rev().find_map(|it| it.time()))
    }

    /// By its number in a view.
    pub fn event(&self, number: usize) -> Option<&Event> {
        self.events.get(number).or_else(|| self.errors.get(number - self.events.len()))
    }

    /// `parts` are those of the signatures.
    pub fn view(&self, parts: &[Part], spill: &Spill) -> SourceView<'_> {
        let Self { problem, lines, bytes, processes, damage, .. } = self;
        let tracks = self.sequences.iter().flat_map(|sequence| sequence.tracks.values());
        let last_call = tracks.filter_map(|track| track.last()).map(|it| it.place.line()).max().unwrap_or(0);
        let all: Vec<&Event> = self.events.iter().chain(&self.errors).collect();
        let steps =
            |after, until| self.series.rows(Selection { after, until }, true, spill).map(|it| it.line);
        // Errors with so many steps among them are no storm.
        let few_steps = |after, until| {
            Some(steps(after, until).take(MOST_STEPS).collect::<Vec<_>>()).filter(|it| it.len() < MOST_STEPS)
        };
        let crowds = crowds::crowds(&all, parts, last_call, few_steps);
        let mut is_shown = vec![true; all.len()];
        for alike in crowds.iter().flat_map(|it| &it.events) {
            alike.numbers[1..].iter().for_each(|&it| is_shown[it] = false);
        }
        SourceView {
            problem,
            lines: *lines,
            bytes: *bytes,
            torn_lines: damage.torn_lines,
            fingerprint: self.fingerprint,
            piped: &self.piped,
            last_call,
            dump: &self.dump,
            processes,
            events: all.into_iter().enumerate().filter(|it| is_shown[it.0]).collect(),
            crowds,
            steps: self.series.steps(),
            marks: self.series.marks(),
            has_durations: !self.durations.seats.is_empty(),
            has_losses: self.series.has_losses(),
            is_exported: self.kept.is_some(),
            labels: &self.labels,
        }
    }

    /// `ending` is the end of its text.
    fn new(file: usize, source: Source, mut chunk: ChunkScan, ending: &[u8], spill: &Spill) -> Self {
        chunk.problem = chunk.problem.take().or_else(|| chunk.damage.outsized());
        chunk.damage.settle(chunk.writers.iter().map(|writer| writer.lines).sum());
        repair::set_aside_splices(&mut chunk, spill);
        repair::merge_spellings(&mut chunk);
        repair::place_strays(&mut chunk, spill);
        let mut sequences = lifetimes::sequences(&mut chunk, spill);
        let processes = processes::processes(&chunk, &mut sequences);
        let ChunkScan {
            problem,
            lines,
            bytes,
            damage,
            is_verbatim,
            index,
            recent,
            events,
            errors,
            series,
            record_times,
            writers,
            head,
            piped,
            ..
        } = chunk;
        let attribute = |(writer, event): (usize, Box<Event>)| {
            let mut event = *event;
            if writer != NOBODY {
                let writer = &writers[writers[writer].usual];
                event.origin.host = Some(short_host(&String::from_utf8_lossy(&writer.host)).to_owned());
                event.origin.pid = Some(writer.pid);
            }
            event.time = record_times.at(event.line).or(event.time);
            event
        };
        let events: Vec<Event> = events.finish().into_iter().map(attribute).collect();
        // An exception's line has the shape of an error too.
        let taken: foldhash::HashSet<u64> = events.iter().flat_map(|it| [it.line, it.last_line]).collect();
        let is_unknown = |it: &Event| !taken.contains(&it.line) && !taken.contains(&it.last_line);
        let errors = errors.finish().into_iter().map(attribute).filter(is_unknown).collect();
        let (mut dump, mark) = chunk.dump.unzip();
        Self {
            durations: dump.as_mut().map_or(chunk.durations, |it| std::mem::take(&mut it.durations)),
            errors,
            series,
            record_times,
            file,
            source,
            problem,
            lines,
            bytes,
            processes,
            sequences,
            events,
            damage,
            dump,
            fingerprint: mark.map_or_else(|| Fingerprint::new(&head, ending, bytes), Fingerprint::of_dump),
            piped,
            is_verbatim,
            index,
            recent,
            kept: None,
            labels: [
                head.split(|&it| it == b'\n').next(),
                ending.trim_ascii_end().rsplit(|&it| it == b'\n').next(),
            ]
            .into_iter()
            .flatten()
            .filter_map(|it| Line::parse(it).origin.label)
            .collect(),
        }
    }
}
