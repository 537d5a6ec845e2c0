//! Turns runs of lines into a chunk's scan.
//!
//! A call that fits a template is taken at once. Any other line is known by its layout, and is parsed only if lines
//! of that layout can matter.

mod parsing;

use std::ops::Range;

use memchr::{memchr, memchr_iter};

use super::call_times::CallTimes;
use super::chunk_scan::{ChunkScan, NOBODY, WriterId};
use super::layouts::Layouts;
use super::stencils::Meaning;
use super::templates::{Match, Templates};
use crate::blocks::{Entry, Spill, TrackBuilder};
use crate::events::{Catalogue, MEMORY, Matcher, Need, Observer, Position};
use crate::limits::Limit;
use crate::parse::envelope;
use crate::parse::time::LastMinute;
use crate::place::Place;
use crate::read::MARKED;
use crate::steps::{SeriesBuilder, Values};

/// Bytes that may wait in memory before every track is flushed.
const HELD_LIMIT: usize = 32 << 20;
/// How often that is checked, in records.
const HELD_CHECK: usize = 1 << 16;
/// What is spent on any line, on one of a traceback, on one that is parsed in full, on one that is matched, and on a
/// new layout. A unit is about what a blank line takes.
const EFFORTS: [u64; 5] = [2, 20, 60, 240, 600];
/// A real storm is slow to read and may compress well. What sets it apart is that each rank has events of its own.
const EFFORT_OF_AN_EVENT: u64 = 600;
const EVENTS_OF_A_STORM: usize = 1 << 19;

/// What a scanner has learnt of its lines' layouts. The next file's are mostly the same.
#[derive(Default)]
pub struct Experience(Layouts, Matcher);

pub struct Scanner<'a> {
    catalogue: &'a Catalogue,
    spill: &'a Spill,
    chunk: ChunkScan,
    builders: Vec<TrackBuilder>,
    templates: Templates,
    matches: Vec<Match>,
    layouts: Layouts,
    series: SeriesBuilder,
    minute: LastMinute,
    times: CallTimes,
    observer: Observer<'a>,
    place: Place,
    records: usize,
    /// How many lines the tracebacks have seen alone, and how many have been parsed in full.
    slow: [u64; 2],
}

impl<'a> Scanner<'a> {
    pub fn new(source: usize, catalogue: &'a Catalogue, spill: &'a Spill) -> Self {
        Self {
            catalogue,
            spill,
            chunk: ChunkScan::default(),
            builders: Vec::new(),
            templates: Templates::default(),
            matches: Vec::new(),
            layouts: Layouts::default(),
            series: SeriesBuilder::default(),
            minute: LastMinute::default(),
            times: CallTimes::default(),
            observer: Observer::new(catalogue),
            place: Place::new(source, 1),
            records: 0,
            slow: [0; 2],
        }
    }

    pub(super) fn exchange(&mut self, experience: &mut Experience) {
        std::mem::swap(&mut self.layouts, &mut experience.0);
        std::mem::swap(&mut self.observer.matcher, &mut experience.1);
    }

    /// Takes whole lines. Text after the last newline is read as a line, and more may follow on that line.
    pub fn feed(&mut self, run: &[u8]) {
        if run.ends_with(b"\n")
            && let Some(end) = memchr(b'\n', run)
        {
            self.chunk.index.note(self.place.line() + 1, self.chunk.bytes + end as u64 + 1);
        }
        self.chunk.bytes += run.len() as u64;
        self.chunk.head.extend(run.iter().take(MARKED - self.chunk.head.len()));

        let base = self.chunk.bytes - run.len() as u64;
        let (mut start, mut at, mut is_inert, mut values) = (0, 0, true, Values::default());
        while at < run.len() {
            if !self.layouts.predict(&run[at..]) {
                if at == start && !self.templates.is_empty() {
                    at = run.len() - self.take_known(&run[at..]).len();
                    if std::mem::replace(&mut start, at) < at {
                        continue;
                    }
                }
                self.layouts.look_up(&run[at..], self.catalogue);
            }
            let layout = self.layouts.current();
            for reader in &layout.rows {
                reader.read(&run[at..], &mut self.minute, &mut values);
                self.series.push(self.place.line(), reader.kind, &values, self.spill);
            }
            let (need, is_first) = (layout.need, at == start);
            (is_inert, at) = (is_inert && need.is_inert(), at + layout.length);
            let has_newline = run[at - 1] == b'\n';
            if has_newline || at == run.len() {
                let offset = base + start as u64;
                let is_awaited = |has_writer| !is_first || self.observer.awaits(has_writer, offset);
                if !is_inert
                    || self.observer.is_following(offset)
                        && matches!(need, Need::Nothing { has_writer } if is_awaited(has_writer))
                {
                    let line = &run[start..at - usize::from(has_newline)];
                    self.take_line(line, offset, if is_first { need } else { Need::Everything });
                }
                (self.place, start, is_inert) = (self.place.plus(has_newline.into()), at, true);
            }
        }
    }

    /// The same as [`Scanner::feed`] with no fast path, which tests compare it with.
    pub fn feed_plainly(&mut self, run: &[u8]) {
        let mut values = Values::default();
        self.observer.matcher.is_plain = true;
        self.chunk.head.extend(run.iter().take(MARKED - self.chunk.head.len()));
        for line in run.split_inclusive(|&byte| byte == b'\n') {
            for piece in line.split_inclusive(|&byte| byte == b'\r') {
                let mut layouts = Layouts::default();
                layouts.look_up(piece, self.catalogue);
                for reader in &layouts.current().rows {
                    reader.read(piece, &mut LastMinute::default(), &mut values);
                    self.series.push(self.place.line(), reader.kind, &values, self.spill);
                }
            }
            self.parse_line(line.strip_suffix(b"\n").unwrap_or(line), self.chunk.bytes);
            self.chunk.bytes += line.len() as u64;
            self.place = self.place.plus(line.ends_with(b"\n").into());
        }
    }

    #[inline(never)]
    fn take_line(&mut self, line: &[u8], offset: u64, need: Need) {
        match need {
            Need::Nothing { .. } | Need::Tracebacks => {
                self.slow[0] += 1;
                let at = Position { number: self.place.line(), offset, writer: NOBODY, routine: false };
                self.observer.observe_unmatched(line, at);
            }
            Need::Writer(at) => match envelope::parse(line, 0, at as usize).and_then(|it| it.writer) {
                Some(writer) => {
                    let writer = self.chunk.writers.intern(writer.host, writer.pid);
                    self.written_by(writer);
                    self.observer.interrupt();
                }
                None => self.parse_line(line, offset),
            },
            Need::Everything => self.parse_line(line, offset),
        }
    }

    /// The work so far, less what its events account for.
    pub(super) fn effort(&self) -> i64 {
        let lines = self.place.line().saturating_sub(self.records as u64);
        let counts = [lines, self.slow[0], self.slow[1], self.observer.matcher.lines, self.layouts.learnt];
        let earned = EFFORT_OF_AN_EVENT * self.observer.held().min(EVENTS_OF_A_STORM) as u64;
        counts.into_iter().zip(EFFORTS).map(|it| it.0 * it.1).sum::<u64>() as i64 - earned as i64
    }

    /// Takes the lines that fit a template, and returns the text from the first that does not.
    fn take_known<'text>(&mut self, mut text: &'text [u8]) -> &'text [u8] {
        let (catalogue, before) = (self.catalogue, text.len());
        let (mut matches, mut goes_on) = (std::mem::take(&mut self.matches), true);
        while goes_on {
            goes_on =
                self.templates.recognise(text, |prefix| self.times.read(prefix, catalogue), &mut matches);
            for Match { mut meaning, count, op_count, time, length } in matches.drain(..) {
                meaning.call.count = count;
                self.written_by(meaning.writer);
                self.push(meaning, op_count, time);
                self.place = self.place.plus(1);
                text = &text[length..];
            }
        }
        self.matches = matches;
        if text.len() < before {
            self.observer.interrupt();
        }
        text
    }

    /// The first line start in `lines`, among `wanted`, after which no line depends on one before it.
    ///
    /// A dependence shows within [`MEMORY`] bytes, so the lines must go on that far, or end the text.
    pub(super) fn pause(mut self, lines: &[u8], wanted: Range<usize>) -> Option<usize> {
        let (mut fed, mut starts) = (0, Vec::new());
        self.observer.reach(0);
        for end in memchr_iter(b'\n', lines).map(|end| end + 1) {
            self.feed(&lines[std::mem::replace(&mut fed, end)..end]);
            let reach = self.observer.reach(end as u64) as usize;
            starts.truncate(starts.partition_point(|&it| it <= reach));
            starts.extend(wanted.contains(&end).then_some(end));
            if starts.first().is_some_and(|&it| self.is_at_rest() || end > it + MEMORY as usize) {
                break;
            }
        }
        starts.first().copied()
    }

    pub(super) fn is_at_rest(&self) -> bool {
        !self.observer.is_following(self.chunk.bytes)
    }

    pub(super) fn check(&self) -> Result<(), Limit> {
        self.chunk.check(self.observer.held())
    }

    pub(super) fn finish(mut self) -> ChunkScan {
        for (raw, builder) in self.chunk.tracks.iter_mut().zip(self.builders) {
            raw.track = builder.finish(self.spill);
        }
        let ((events, errors), series) = (self.observer.finish(), self.series.finish(self.spill));
        ChunkScan { lines: self.place.line() - 1, events, errors, series, ..self.chunk }
    }

    #[inline(always)]
    fn written_by(&mut self, writer: WriterId) {
        let chunk = &mut self.chunk;
        chunk.writers[writer].wrote(self.place, self.place, 1);
        match chunk.last_writer.replace((writer, self.place)) {
            Some((before, place)) if before != writer => chunk.damage.hand_over(place.line()),
            Some(_) => {}
            None => chunk.first_writer = Some(writer),
        }
    }

    #[inline(always)]
    fn push(&mut self, meaning: Meaning, op_count: u64, time: i64) {
        self.builders[meaning.track].push(Entry::new(meaning.call, self.place, op_count, time), self.spill);
        self.records += 1;
        if self.records.is_multiple_of(HELD_CHECK) {
            self.limit_memory();
        }
    }

    #[cold]
    fn limit_memory(&mut self) {
        if self.builders.iter().map(TrackBuilder::held).sum::<usize>() > HELD_LIMIT {
            self.builders.iter_mut().for_each(|builder| builder.flush(self.spill));
        }
    }
}
