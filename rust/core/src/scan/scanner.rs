//! Turns runs of lines into a chunk's scan.
//!
//! A call that fits a template is taken at once. Any other line is known by its layout, and is parsed only if lines
//! of that layout can matter.

use std::ops::Range;

use memchr::memmem::{self, Finder};
use memchr::{memchr, memchr_iter};

use super::call_times::CallTimes;
use super::chunk_scan::{ChunkScan, Class, Milestone, NOBODY, RawTrack, TrackKey, WriterId};
use super::layouts::Layouts;
use super::stencils::Meaning;
use super::templates::{Match, Templates};
use crate::blocks::{Entry, Spill, Track, TrackBuilder};
use crate::events::{Catalogue, MEMORY, Matcher, NUL_RUN, Need, Observer, Position};
use crate::limits::Limit;
use crate::parse::call::Op;
use crate::parse::envelope::{self, Envelope, Level};
use crate::parse::finder;
use crate::parse::lifecycle::{self, Lifecycle};
use crate::parse::record::{self, MARKER, Record};
use crate::parse::time::LastMinute;
use crate::place::Place;
use crate::read::MARKED;
use crate::steps::{SeriesBuilder, Values};

/// Bytes that may wait in memory before every track is flushed.
const HELD_LIMIT: usize = 32 << 20;
/// How often that is checked, in records.
const HELD_CHECK: usize = 1 << 16;
/// Room after a record for a carriage return and a colour code.
const PLAIN_SUFFIX: usize = 12;
/// Room for Ray's count of repeats.
const RAY_SUFFIX: usize = 128;
/// What is spent on any line, on one of a traceback, on one that is parsed in full, on one that is matched, and on a
/// new layout. A unit is about what a blank line takes.
const EFFORTS: [u64; 5] = [2, 20, 60, 240, 600];
/// A real storm is slow to read and may compress well. What sets it apart is that each rank has events of its own.
const EFFORT_OF_AN_EVENT: u64 = 600;
const EVENTS_OF_A_STORM: usize = 1 << 19;

/// An envelope whose message is neither a record nor a lifecycle line.
#[derive(Clone, Copy)]
struct Message {
    writer: WriterId,
    level: Level,
    start: usize,
}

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

    fn push_record(&mut self, record: &Record, writer: WriterId, device: Option<u32>, time: i64) -> Meaning {
        let key = TrackKey {
            writer,
            pointer: record.pointer,
            nranks: record.nranks,
            class: Class::of(&record.call),
        };
        let ChunkScan { tracks, track_numbers, .. } = &mut self.chunk;
        let track = *track_numbers.entry(key).or_insert_with(|| {
            tracks.push(RawTrack { key, device, rank: record.rank, track: Track::default() });
            self.builders.push(TrackBuilder::default());
            tracks.len() - 1
        });
        if record.call.op == Op::Unknown {
            // Either a new operation or a torn name, and then a collective is missing here.
            self.chunk.damage.mark(self.place.line(), None, Some(record.pointer));
        }
        let meaning = Meaning { call: record.call, writer, track };
        self.push(meaning, record.op_count, time);
        meaning
    }

    fn next_envelope(line: &[u8], from: usize) -> Option<Envelope<'_>> {
        finder!("NCCL").find_iter(&line[from..]).find_map(|at| envelope::parse(line, from, from + at))
    }

    /// The slow path: any number of envelopes and records, with anything between them.
    fn parse_line(&mut self, line: &[u8], offset: u64) {
        self.slow[1] += 1;
        if self.chunk.durations.read(line, self.place.line()) {
            return;
        }
        let (mut done, mut open, mut torn) = (0, None::<Message>, false);
        loop {
            let next = Self::next_envelope(line, done);
            let end = next.map_or(line.len(), |envelope| envelope.start);
            let message = open.take();
            if done < end || message.is_some() || line.is_empty() {
                torn |= self.sift(&line[done..end], message, next.is_some());
                let text = &line[message.map_or(done, |message| message.start)..end];
                let writer = message.map_or(NOBODY, |message| message.writer);
                let routine = message.is_some_and(|message| message.level != Level::Warn);
                // The fast path passes over an inert prefix, so this must too.
                if message.is_some() || text.len() == line.len() || self.catalogue.anchor(text).is_some() {
                    self.observer
                        .observe(text, Position { number: self.place.line(), offset, writer, routine });
                }
            }
            let Some(envelope) = next else { break };
            let writer =
                envelope.writer.map_or(NOBODY, |writer| self.chunk.writers.intern(writer.host, writer.pid));
            self.written_by(writer);
            done = envelope.message;
            match self.parse_message(line, &envelope, writer) {
                Some(end) => done = end,
                None => open = Some(Message { writer, level: envelope.level, start: envelope.start }),
            }
        }
        self.chunk.damage.torn_lines += u64::from(torn);
    }

    /// Takes a record or a lifecycle line, and returns where the rest of the line begins.
    fn parse_message(&mut self, line: &[u8], envelope: &Envelope, writer: WriterId) -> Option<usize> {
        let message = (envelope.level == Level::Info).then(|| &line[envelope.message..])?;
        let name = message.iter().take_while(|&&byte| record::is_name_byte(byte)).count();
        let marker = envelope.message + name;
        let Some(record) = message[name..]
            .starts_with(MARKER)
            .then(|| record::parse(Op::from_name(&message[..name]), &message[name..]))
            .flatten()
        else {
            let what = lifecycle::parse(message)?;
            self.chunk.milestones.push(Milestone { place: self.place, writer, what });
            // A birth line also gives the host's address, which a signature reads.
            return (what != Lifecycle::Birth).then_some(envelope.message);
        };
        let time = self.times.read(&line[..envelope.start], self.catalogue);
        let device = envelope.writer.and_then(|writer| writer.device);
        let meaning = self.push_record(&record, writer, device, time.unwrap_or(0));
        self.observer.interrupt();
        let suffix = &line[marker + record.end..];
        self.chunk.damage.thinned |= suffix.len() > PLAIN_SUFFIX
            && memmem::find(&suffix[..suffix.len().min(RAY_SUFFIX)], b"x across cluster]").is_some();
        let is_plain = writer != NOBODY
            && record.call.op != Op::Unknown
            && record.call.count > 0
            && suffix.len() <= PLAIN_SUFFIX
            && time.is_some()
            && self.catalogue.anchor(suffix).is_none();
        if is_plain {
            self.templates.learn(
                &line[..marker],
                marker - envelope.start,
                &line[marker + record.tail..],
                meaning,
                time.unwrap_or(0),
            );
        }
        Some(marker + record.end)
    }

    /// Looks for records without an envelope and for pieces of records. Returns whether `text` is torn.
    fn sift(&mut self, mut text: &[u8], message: Option<Message>, glued: bool) -> bool {
        let line = self.place.line();
        let pid = message
            .filter(|message| message.writer != NOBODY)
            .map(|message| self.chunk.writers[message.writer].pid);
        let has = |text: &[u8], words: &Finder| words.find(text).is_some();
        if has(text, finder!(NUL_RUN)) {
            self.chunk.damage.mark(line, None, None);
        }
        let mut cut = message.is_some_and(|message| match message.level {
            Level::Info => glued || record::is_cut_head(text.trim_ascii_end()) || lifecycle::is_torn(text),
            Level::Torn => true,
            Level::Warn | Level::Other => glued,
        });
        let mut foreign = cut && glued;
        let mut pointer = None;
        loop {
            let whole = finder!(MARKER)
                .find_iter(text)
                .find_map(|at| Some((at, record::parse(record::trailing_op(&text[..at]), &text[at..])?)));
            let piece = &text[..whole.map_or(text.len(), |(at, _)| at)];
            let has_tail = has(piece, finder!("] stream "))
                || (message.is_none() && has(piece, finder!("nranks=")) && has(piece, finder!("comm 0x")));
            if has_tail || has(piece, finder!(MARKER)) {
                (cut, foreign, pointer) = (true, foreign || has_tail, record::stray_pointer(piece));
            }
            if let Some(limit) = has(piece, finder!("comm 0x")).then(|| record::outsized(piece)).flatten() {
                self.chunk.damage.note_outsized(line, limit);
                cut = true;
            }
            let Some((at, record)) = whole else { break };
            // Whatever began this message was cut off by the record.
            (cut, foreign) = (cut || message.is_some(), foreign || message.is_some());
            self.written_by(NOBODY);
            self.push_record(&record, NOBODY, None, 0);
            text = &text[at + record.end..];
        }
        if cut {
            self.chunk.damage.mark(line, pid, pointer);
        }
        if foreign {
            self.chunk.damage.note_symptom();
            if message.is_none() {
                self.written_by(NOBODY);
            }
        }
        cut
    }
}
