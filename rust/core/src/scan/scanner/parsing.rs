//! The slow path: parses a line in full, with any number of envelopes and records and anything between them.

use memchr::memmem::{self, Finder};

use super::Scanner;
use crate::blocks::{Track, TrackBuilder};
use crate::events::{NUL_RUN, Position};
use crate::parse::call::Op;
use crate::parse::envelope::{self, Envelope, Level};
use crate::parse::finder;
use crate::parse::lifecycle::{self, Lifecycle};
use crate::parse::record::{self, MARKER, Record};
use crate::scan::chunk_scan::{ChunkScan, Class, Milestone, NOBODY, RawTrack, TrackKey, WriterId};
use crate::scan::stencils::Meaning;

/// Room after a record for a carriage return and a colour code.
const PLAIN_SUFFIX: usize = 12;
/// Room for Ray's count of repeats.
const RAY_SUFFIX: usize = 128;

/// An envelope whose message is neither a record nor a lifecycle line.
#[derive(Clone, Copy)]
struct Message {
    writer: WriterId,
    level: Level,
    start: usize,
}

impl Scanner<'_> {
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

    pub(super) fn parse_line(&mut self, line: &[u8], offset: u64) {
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
