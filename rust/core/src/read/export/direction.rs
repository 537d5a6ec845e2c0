//! Whether records run from the newest to the oldest.

use foldhash::HashMap;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::entry::Entry;
use crate::parse::cursor::Cursor;
use crate::parse::finder;
use crate::parse::time::{LastMinute, TimeField};

/// So many steps back show a text to be reversed, and so many forwards show that it is not.
const TELLING_STEPS: u32 = 3;

#[derive(Default)]
struct Steps {
    forwards: u32,
    backwards: u32,
}

impl Steps {
    fn note<T: Ord>(&mut self, before: Option<T>, now: T) {
        self.forwards += u32::from(before.as_ref().is_some_and(|it| *it < now));
        self.backwards += u32::from(before.is_some_and(|it| it > now));
    }

    /// Whether more go backwards, unless it is a tie.
    fn majority(&self) -> Option<bool> {
        (self.forwards != self.backwards).then_some(self.backwards > self.forwards)
    }

    fn is_backwards(&self) -> bool {
        self.backwards >= TELLING_STEPS + 10 * self.forwards
    }
}

/// A traceback's first line stands before its frames.
#[derive(Default)]
struct Tracebacks {
    steps: Steps,
    was_header: bool,
    was_frame: bool,
}

impl Tracebacks {
    fn note(&mut self, line: &[u8]) {
        let is_frame = finder!("File \"").find(line).is_some();
        let is_header = !is_frame && finder!("Traceback (most recent call last)").find(line).is_some();
        self.steps.forwards += u32::from(self.was_header && is_frame);
        self.steps.backwards += u32::from(self.was_frame && is_header);
        (self.was_header, self.was_frame) = (is_header, is_frame);
    }
}

#[derive(Default)]
pub struct Direction {
    /// Each stream's are compared on their own, since an export may list one stream after another.
    latest: HashMap<String, i64>,
    times: Steps,
    tracebacks: Tracebacks,
    counted: HashMap<u64, u64>,
    counts: Steps,
}

impl Direction {
    pub fn note(&mut self, stream: &str, entry: &Entry) {
        if entry.time.is_some() {
            self.times.note(self.latest.insert(stream.into(), entry.nanos), entry.nanos);
        }
        self.tracebacks.note(&entry.text);
        if let Some((caller, count)) = op_count(&entry.text) {
            self.counts.note(self.counted.insert(caller, count), count);
        }
    }

    /// `None` if nothing shows it.
    pub fn is_backwards(&self) -> Option<bool> {
        let Steps { forwards, backwards } = self.times;
        // One step back may be a clock that was set, or the start of another stream.
        let by_times = (forwards + backwards > 0).then_some(backwards > 2 * forwards);
        if forwards + backwards > 1 {
            by_times
        } else {
            self.counts.majority().or(self.tracebacks.steps.majority()).or(by_times)
        }
    }
}

/// Whether plain lines are newest first, by their own times, NCCL's counts or their tracebacks.
pub fn is_reversed(head: &[u8]) -> bool {
    let (mut times, mut counts, mut tracebacks) = (Steps::default(), Steps::default(), Tracebacks::default());
    let (mut latest, mut counted, mut minute) =
        (HashMap::default(), HashMap::default(), LastMinute::default());
    for line in head.split(|&byte| byte == b'\n') {
        tracebacks.note(line);
        if let Some(time) = TimeField::of_line(line).and_then(|it| it.read(line, &mut minute)) {
            times.note(latest.insert(time.clock, time.micros), time.micros);
        }
        if let Some((caller, count)) = op_count(line) {
            counts.note(counted.insert(caller, count), count);
        }
        if tracebacks.steps.forwards > 0 || counts.forwards >= TELLING_STEPS {
            return false;
        }
    }
    let is_unopposed = times.forwards <= times.backwards;
    times.is_backwards() || (is_unopposed && (counts.is_backwards() || tracebacks.steps.backwards > 0))
}

/// A hash of a per-collective line's writer and communicator, and its count.
fn op_count(line: &[u8]) -> Option<(u64, u64)> {
    let word = |at: usize| Cursor::new(&line[at..]).take_while(|it| it != b' ');
    let count = word(finder!(" opCount ").find(line)? + " opCount ".len());
    let writer = line[..finder!(" NCCL INFO ").find(line)?].rsplit(|&it| it == b' ').nth(1)?;
    let caller = xxh3_64_with_seed(word(finder!(" comm ").find(line)? + " comm ".len()), xxh3_64(writer));
    Some((caller, u64::from_str_radix(str::from_utf8(count).ok()?, 16).ok()?))
}
