//! The scan of a file that is still growing.
//!
//! New bytes are scanned as one more chunk. Where the scanner is not at rest after them, as in a traceback or
//! a half-written line, they are held and scanned again with what follows, so polls leave no trace in the result.

use std::collections::BTreeMap;
use std::ops::Range;

use memchr::{memchr_iter, memrchr};
use serde::{Deserialize, Serialize};

use super::chunk_scan::{ChunkScan, Class};
use super::raw_text::RawText;
use super::{Scanner, SourceScan};
use crate::blocks::Spill;
use crate::control::Control;
use crate::events::{Catalogue, MEMORY};
use crate::read::{self, Fingerprint, LINE_LIMIT, Lines, Problem, Source, TAIL, Text, Unwrapper};
use crate::secrets::masked_lines;

/// With more held than this, a cut is made although it may split a traceback.
const MOST_HELD: usize = LINE_LIMIT;
const OPENING: usize = 8 << 10;
/// The most calls that a track keeps whatever the alignment says.
const MOST_KEPT: usize = 1 << 17;
/// A trim is worth its cost once each track has gained so many blocks or calls on average.
const TRIM_BLOCKS: usize = 16;
const TRIM_CALLS: usize = 4096;
/// Or once its steps have gained so many blocks.
const TRIM_SERIES: usize = 128;

/// What has been read so far. No figure ever falls.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    pub calls: BTreeMap<String, u64>,
    pub bytes: BTreeMap<String, u64>,
    /// NCCL's, by signature.
    pub warnings: BTreeMap<String, u64>,
    pub torn_lines: u64,
}

impl Totals {
    fn add(&mut self, chunk: &ChunkScan, spill: &Spill, catalogue: &Catalogue) {
        let raise = |counts: &mut BTreeMap<String, u64>, name: &str, amount: u64| match counts.get_mut(name) {
            Some(count) => *count = count.saturating_add(amount),
            None => drop(counts.insert(name.into(), amount)),
        };
        for (call, count) in chunk.tracks.iter().flat_map(|raw| raw.track.tally(spill)) {
            raise(&mut self.calls, call.op.name(), count);
            raise(&mut self.bytes, call.op.name(), call.bytes().unwrap_or(0).saturating_mul(count));
        }
        // A warning matches the signature that all warnings do, and perhaps one that knows it better.
        let mut kinds = BTreeMap::new();
        for event in chunk.events.iter().filter(|event| event.text.contains("NCCL WARN")) {
            let known = kinds.entry(event.line).or_insert(event);
            *known = std::cmp::min_by_key(*known, event, |it| it.signature.unwrap_or(usize::MAX));
        }
        for event in kinds.into_values() {
            let signature = event.signature.map(|number| &catalogue.signatures[number].id);
            signature.into_iter().for_each(|id| raise(&mut self.warnings, id, event.count));
        }
    }
}

/// The lines of one track whose calls are no longer needed.
pub struct Surplus {
    pub pid: Option<u32>,
    pub pointer: u64,
    pub class: Class,
    pub lines: Vec<Range<u64>>,
    /// Whether they hide a lost line.
    pub is_lossy: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Tail {
    settled: ChunkScan,
    /// The scan of the text that is held.
    provisional: ChunkScan,
    spill: Spill,
    #[serde(skip)]
    raw: RawText,
    totals: Totals,
    /// How many times new text has reported a step.
    pub steps: u64,
    /// The blocks of calls, the calls and the blocks of steps that it had after the last trim.
    trimmed: (usize, usize, usize),
}

impl Tail {
    /// Takes the file's next bytes.
    pub fn feed(&mut self, bytes: &[u8], catalogue: &Catalogue) {
        match self.raw.unwrapper.push(bytes) {
            Ok(text) => self.extend(&text, catalogue),
            Err(problem) => self.refuse(problem),
        }
    }

    /// Takes a dump, or the rest of an encoded file that begins with the text so far.
    pub fn feed_encoded(&mut self, source: &Source, catalogue: &Catalogue) -> Option<Problem> {
        let read = |text: Text| {
            if text.is_dump {
                self.settled.dump = Some(text.into_dump()?);
                return Ok(());
            }
            self.raw.unwrapper = Unwrapper::default();
            let (mut lines, mut known) = (Lines::new(text.reader), self.length());
            while let Some(run) = lines.next_run().filter(|_| self.refusal().is_none()) {
                let skipped = known.min(run.len() as u64);
                known -= skipped;
                self.extend(&run[skipped as usize..], catalogue);
            }
            self.settled.record_times = text.record_times.take();
            lines.take_failure().map_or(Ok(()), |error| Err(error.into()))
        };
        let problem = source.read(&Control::default(), read).flatten().err()?;
        if matches!(problem, Problem::Refused(_)) {
            self.refuse(problem.clone());
        }
        Some(problem)
    }

    /// Why it takes no more text, and has dropped what it had.
    pub fn refusal(&self) -> Option<&Problem> {
        self.settled.problem.as_ref()
    }

    fn refuse(&mut self, problem: Problem) {
        let settled = ChunkScan { problem: Some(problem), ..ChunkScan::default() };
        *self =
            Self { settled, totals: std::mem::take(&mut self.totals), steps: self.steps, ..Self::default() };
    }

    fn extend(&mut self, text: &[u8], catalogue: &Catalogue) {
        if text.is_empty() || self.refusal().is_some() {
            return;
        }
        self.raw.opening.extend(text.iter().take(OPENING - self.raw.opening.len()));
        let last = &text[text.len().saturating_sub(TAIL)..];
        self.raw.recent.drain(..(self.raw.recent.len() + last.len()).saturating_sub(TAIL));
        self.raw.recent.reserve_exact(last.len());
        self.raw.recent.extend_from_slice(last);
        let steps = self.step_count();

        let joined;
        let text = if self.raw.held.is_empty() {
            text
        } else {
            joined = [&self.raw.held, text].concat();
            &joined
        };
        let line_start = |before: usize| memrchr(b'\n', &text[..before]).map_or(0, |at| at + 1);
        let mut end = line_start(text.len());
        let (mut chunk, is_at_rest) = self.scan(&text[..end], catalogue);
        if !is_at_rest {
            end = if end > MOST_HELD { line_start(end - 2 * MEMORY as usize) } else { 0 };
            chunk = self.scan(&text[..end], catalogue).0;
        }
        if text.len() - end > 2 * MOST_HELD {
            // One endless line, such as a progress bar.
            end = memrchr(b'\r', &text[end..]).map_or(text.len(), |at| end + at + 1);
            chunk = self.scan(&text[..end], catalogue).0;
        }
        if end > 0 {
            self.totals.add(&chunk, &self.spill, catalogue);
            self.totals.torn_lines += chunk.damage.torn_lines;
            self.settled = std::mem::take(&mut self.settled).join(chunk, catalogue);
        }
        if let Some(problem) = self.settled.problem.take() {
            return self.refuse(problem);
        }
        self.provisional = self.scan(&text[end..], catalogue).0;
        self.raw.held = text[end..].to_vec();
        self.steps += u64::from(self.step_count() > steps);
    }

    fn step_count(&self) -> usize {
        self.settled.series.steps() + self.provisional.series.steps()
    }

    fn scan(&self, text: &[u8], catalogue: &Catalogue) -> (ChunkScan, bool) {
        let mut scanner = Scanner::new(0, catalogue, &self.spill);
        scanner.feed(text);
        let is_at_rest = scanner.is_at_rest();
        (scanner.finish(), is_at_rest)
    }

    /// Of the text, which a container's wrapping or compression makes differ from the file's.
    pub fn length(&self) -> u64 {
        self.settled.bytes + self.raw.held.len() as u64
    }

    pub fn fingerprint(&self) -> Fingerprint {
        let of_dump = self.settled.dump.as_ref().map(|it| Fingerprint::of_dump(it.1));
        let of_text = || Fingerprint::new(&self.raw.opening, &self.raw.recent, self.length());
        of_dump.or(self.raw.before_masking).unwrap_or_else(of_text)
    }

    /// Whether it was saved without a secret that its text had. Then it cannot be fed any more.
    pub fn is_masked(&self) -> bool {
        self.raw.before_masking.is_some()
    }

    pub fn last_line(&self) -> &[u8] {
        self.raw.recent.trim_ascii_end().rsplit(|byte| b"\r\n".contains(byte)).next().unwrap_or_default()
    }

    pub fn totals(&self, catalogue: &Catalogue) -> Totals {
        let mut totals = self.totals.clone();
        // A half-written warning may yet turn out to be of another kind.
        let warnings = (!self.raw.held.ends_with(b"\n")).then(|| totals.warnings.clone());
        totals.add(&self.provisional, &self.spill, catalogue);
        Totals { warnings: warnings.unwrap_or(totals.warnings), ..totals }
    }

    /// Changes whenever there is a new process, communicator or kind of event.
    pub fn shape(&self) -> [usize; 3] {
        let both = |count: fn(&ChunkScan) -> usize| count(&self.settled) + count(&self.provisional);
        [
            self.settled.writers.len() + self.settled.dump.as_ref().map_or(0, |it| it.1.length as usize),
            both(|it| it.milestones.len()),
            both(|it| it.events.len() + it.errors.len()),
        ]
    }

    /// How many events there are of each kind, whoever wrote them. A traceback changes its kind as it goes on.
    pub fn event_kinds(&self) -> foldhash::HashMap<u64, usize> {
        let mut counts = foldhash::HashMap::default();
        for chunk in [&self.settled, &self.provisional] {
            chunk
                .events
                .kinds()
                .chain(chunk.errors.kinds())
                .for_each(|it| *counts.entry(it).or_default() += 1);
        }
        counts
    }

    /// What a scan of the file would find now, as source `number` of a scan that uses `spill`.
    pub fn source(
        &self,
        number: usize,
        spill: &Spill,
        catalogue: &Catalogue,
        with_events: bool,
    ) -> SourceScan {
        let copy = |chunk: &ChunkScan| chunk.copy(number, &self.spill, spill, with_events);
        let mut chunk = copy(&self.settled).join(copy(&self.provisional), catalogue);
        if let Some(times) = self.raw.unwrapper.record_times().filter(|_| with_events) {
            chunk.record_times = times.clone();
        }
        let scan = SourceScan::new(
            number,
            Source::default(),
            chunk,
            if with_events { &self.raw.recent } else { &[] },
            spill,
        );
        // The collector reports a refusal, and expects a source for every file.
        let fingerprint = if with_events { self.fingerprint() } else { scan.fingerprint };
        SourceScan { problem: None, fingerprint, ..scan }
    }

    /// The lines numbered in `wanted`, which is sorted. `file` is for those that are not in memory.
    pub fn excerpt(&self, file: Option<&Source>, wanted: &[u64]) -> Vec<(u64, String)> {
        let newlines = |text: &[u8]| memchr_iter(b'\n', text).count() as u64;
        let is_whole = self.length() <= TAIL as u64;
        let first = self.settled.lines + self.provisional.lines + 1 - newlines(&self.raw.recent);
        let (rest, late) = wanted.split_at(wanted.partition_point(|&line| line <= first && !is_whole));
        let (early, between) =
            rest.split_at(rest.partition_point(|&line| line <= newlines(&self.raw.opening)));
        let mut found =
            [read::pick(&self.raw.opening[..], 1, early), read::pick(&self.raw.recent[..], first, late)]
                .concat();
        if let Some(file) = file.filter(|_| !between.is_empty()) {
            let is_verbatim = file.read(&Control::default(), |text| text.is_verbatim) == Ok(true);
            found.extend(read::excerpt(file, is_verbatim, &self.settled.index, between));
        }
        masked_lines(found)
    }

    fn size(&self) -> (usize, usize, usize) {
        let tracks = || self.settled.tracks.iter().map(|raw| &raw.track);
        let series = self.settled.series.block_count();
        (tracks().map(|track| track.block_count()).sum(), tracks().map(|track| track.len()).sum(), series)
    }

    pub fn wants_trim(&self) -> bool {
        let ((blocks, calls, series), tracks) = (self.size(), self.settled.tracks.len());
        blocks - self.trimmed.0 > TRIM_BLOCKS * tracks
            || calls - self.trimmed.1 > TRIM_CALLS * tracks
            || series - self.trimmed.2 > TRIM_SERIES
            || self.settled.damage.wants_trim()
    }

    /// Drops the calls in `surplus`, and whatever else grows with the length of the log.
    pub fn trim(&mut self, surplus: &[Surplus]) {
        let (spill, ChunkScan { tracks, writers, damage, index, events, errors, series, .. }) =
            (Spill::default(), &mut self.settled);
        let mut by_track: foldhash::HashMap<_, Vec<&Surplus>> = foldhash::HashMap::default();
        surplus.iter().for_each(|it| by_track.entry((it.pid, it.pointer, it.class)).or_default().push(it));
        for raw in tracks {
            let key = (Some(writers[raw.key.writer].pid), raw.key.pointer, raw.key.class);
            let own = by_track.get(&key).map_or(&[][..], Vec::as_slice);
            let is_surplus = |line| own.iter().any(|it| it.lines.iter().any(|lines| lines.contains(&line)));
            raw.track = raw.track.hollowed(&self.spill, &spill, |_, place| is_surplus(place.line()));
            damage.thinned |= own.iter().any(|it| it.is_lossy);
            if raw.track.kept() > MOST_KEPT {
                let middle = MOST_KEPT / 64..raw.track.len() - MOST_KEPT / 2;
                raw.track = raw.track.hollowed(&spill, &spill, |index, _| middle.contains(&index));
                damage.thinned |= raw.key.class != Class::Unmatched;
            }
        }
        damage.trim();
        index.trim();
        events.trim();
        errors.trim();
        let known = events
            .iter()
            .chain(errors.iter())
            .flat_map(|it| it.repeats.iter().chain([&it.line, &it.last_line]));
        *series = series.thinned(&known.copied().collect::<Vec<_>>(), &self.spill, &spill);
        self.provisional = self.provisional.copy(0, &self.spill, &spill, true);
        (self.spill, self.trimmed) = (spill, self.size());
    }

    /// For this release's [`Tail::load`] with the same catalogue. It holds no secret.
    pub fn save(&self) -> Vec<u8> {
        let saved = Saved { scan: self, raw: self.raw.without_secrets(self.fingerprint(), self.length()) };
        let bytes = rmp_serde::to_vec_named(&saved).unwrap_or_default();
        [&xxhash_rust::xxh3::xxh3_64(&bytes).to_le_bytes(), &bytes[..]].concat()
    }

    /// `None` if the bytes are damaged.
    pub fn load(saved: &[u8]) -> Option<Self> {
        let (digest, bytes) = saved.split_first_chunk()?;
        let is_sound = xxhash_rust::xxh3::xxh3_64(bytes) == u64::from_le_bytes(*digest);
        let Saved::<Self> { scan, raw } = is_sound.then(|| rmp_serde::from_slice(bytes).ok())??;
        Some(Self { raw, ..scan })
    }
}

#[derive(Serialize, Deserialize)]
struct Saved<T> {
    scan: T,
    raw: RawText,
}
