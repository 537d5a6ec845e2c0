//! The fast path. A training loop repeats, so nearly every record equals an earlier one but for its opCount,
//! buffers and count. Those are read; the text around them is looked up instead of parsed.
//!
//! Anything unusual is left to the slow path, so this may refuse a whole record but never accept a torn one.

use hashbrown::HashTable;

use super::stencils::{Fields, Meaning, Outline, Stencil, Stencils};
use crate::parse::call::mix;
use crate::parse::envelope::is_host_byte;
use crate::parse::record::MARKER;
use crate::parse::wide::{self, Window};

/// When this many are known, all are forgotten.
const CAPACITY: usize = 1 << 18;
const BATCH: usize = 32;
/// How much is hashed before the marker: enough to tell threads apart, too little to reach a timestamp.
const HASHED_HEAD: usize = 32;
/// How much is hashed after the count: past the communicator's pointer, and within even the shortest tail.
const HASHED_TAIL: usize = 48;

pub struct Match {
    pub meaning: Meaning,
    pub count: u64,
    pub op_count: u64,
    pub time: i64,
    /// Of the line, with its newline.
    pub length: usize,
}

/// Returns whether it did. An empty collective belongs to another track.
#[inline(always)]
fn add(found: &mut Vec<Match>, line: &[u8], fields: &Fields, meaning: &Meaning, time: i64) -> bool {
    let op_count = wide::hex(line, usize::from(fields.marker) + MARKER.len(), fields.op_count_digits);
    let count = wide::decimal(line, fields.count.into(), fields.count_digits);
    if count == 0 && meaning.call.op.is_collective() {
        return false;
    }
    found.push(Match { meaning: *meaning, count, op_count, time, length: line.len() });
    true
}

struct Template {
    /// Where it is in `Templates::text`: the line up to the marker, then the line from the end of the count.
    start: u32,
    head: u16,
    tail: u16,
    /// The length of the head without the launcher's prefix.
    envelope: u16,
    /// Whether its prefix has a time, which is then read from every line.
    is_timed: bool,
    meaning: Meaning,
}

impl Template {
    #[inline]
    fn parts<'a>(&self, text: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        text[self.start as usize..][..usize::from(self.head) + usize::from(self.tail)]
            .split_at(self.head.into())
    }
}

#[derive(Default)]
pub struct Templates {
    table: HashTable<Template>,
    text: Vec<u8>,
    stencils: Stencils,
    /// Those that are being recognised.
    lines: Vec<(Outline, Option<u32>)>,
}

#[inline]
fn hash(head: &[u8], tail: &[u8; HASHED_TAIL]) -> u64 {
    let head = head.last_chunk().unwrap_or(&[0; HASHED_HEAD]);
    let pairs = head
        .as_chunks::<16>()
        .0
        .iter()
        .chain(tail.as_chunks::<16>().0)
        .map(|pair| u128::from_le_bytes(*pair));
    pairs.fold(0, |hash: u64, pair| hash.rotate_left(5) ^ mix(pair as u64, (pair >> 64) as u64))
}

impl Templates {
    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    /// `tail` has no newline. `envelope` is the length of `head` without its prefix.
    pub fn learn(&mut self, head: &[u8], envelope: usize, tail: &[u8], meaning: Meaning, time: i64) {
        let Some(hashed) =
            tail.first_chunk().filter(|_| head.len() < wide::REACH && tail.len() < wide::REACH)
        else {
            return;
        };
        if self.table.len() == CAPACITY {
            self.table.clear();
            self.text.clear();
        }
        let Self { table, text, .. } = self;
        let same = |known: &Template| {
            let (known_head, known_tail) = known.parts(text);
            known_head[known_head.len() - usize::from(known.envelope)..] == head[head.len() - envelope..]
                && known_tail.strip_suffix(b"\n") == Some(tail)
        };
        if table.find(hash(head, hashed), same).is_none() {
            let (start, envelope) = (text.len() as u32, envelope as u16);
            text.extend([head, tail, b"\n"].into_iter().flatten());
            let template = Template {
                start,
                head: head.len() as u16,
                tail: tail.len() as u16 + 1,
                envelope,
                is_timed: time != 0,
                meaning,
            };
            let rehash = |known: &Template| {
                let (head, tail) = known.parts(text);
                tail.first_chunk().map_or(0, |tail| hash(head, tail))
            };
            table.insert_unique(hash(head, hashed), template, rehash);
        }
    }

    /// Adds the first few lines of `text`, as far as they fit a template. `read` gives the time in a prefix, or `None`
    /// if the prefix cannot be passed over. Returns whether the next line may fit too.
    ///
    /// Each step is taken for all the lines before the next, so that the processor works on several at once.
    #[inline(never)]
    pub fn recognise(
        &mut self,
        mut text: &[u8],
        mut read: impl FnMut(&[u8]) -> Option<i64>,
        found: &mut Vec<Match>,
    ) -> bool {
        self.stencils.renew();
        self.lines.clear();
        let Some(usual_marker) = wide::find_marker(text) else { return false };
        let (mut rest, mut marker) = (text, Some(usual_marker));
        while let Some(outline) = marker.and_then(|it| Outline::new(rest, it, usual_marker)) {
            self.lines.push((outline, None));
            if self.lines.len() == BATCH {
                break;
            }
            rest = &rest[outline.length..];
            marker = wide::find_marker(rest);
        }
        if self.lines.is_empty() {
            return self.fit(text, None, read, found).is_some();
        }
        self.lines.iter_mut().for_each(|it| it.1 = self.stencils.find(it.0));
        for at in 0..self.lines.len() {
            let (outline @ Outline { length, .. }, number) = self.lines[at];
            if let Some(Stencil { fields, meaning, .. }) =
                number.and_then(|it| self.stencils.fitted(text, it, length))
            {
                let time =
                    if fields.timed_prefix > 0 { read(&text[..fields.timed_prefix.into()]) } else { Some(0) };
                if !time.is_some_and(|time| add(found, &text[..length], fields, meaning, time)) {
                    return false;
                }
            } else {
                let fitted = self.fit(text, Some(outline), &mut read, found);
                if fitted != Some(length) {
                    return fitted.is_some();
                }
            }
            text = &text[length..];
        }
        marker.is_some()
    }

    /// Adds the first line, and returns its length.
    #[inline(never)]
    fn fit(
        &mut self,
        text: &[u8],
        outline: Option<Outline>,
        mut read: impl FnMut(&[u8]) -> Option<i64>,
        found: &mut Vec<Match>,
    ) -> Option<usize> {
        let marker = wide::find_marker(text)?;
        let (head, rest) = text.split_at(marker);
        let mut window = Window::new(rest)?;
        window.literal(MARKER)?;
        let op_count_digits = window.number(true, 8)?;
        window.literal(b" sendbuff ")?;
        window.pointer()?;
        window.literal(b" recvbuff ")?;
        window.pointer()?;
        if window.literal(b" count ").is_none() {
            window.literal(b" acc ")?;
            window.pointer()?;
            window.literal(b" count ")?;
        }
        let (count, count_digits) = ((marker + window.offset()) as u16, window.number(false, 15)?);
        let tail = &rest[window.offset()..];
        let mut time = 0;
        let fits = |known: &Template| {
            let (known_head, known_tail) = known.parts(&self.text);
            tail.get(..known_tail.len()).is_some_and(|tail| wide::equal::<6>(tail, known_tail))
                && (!known.is_timed && wide::equal::<5>(head, known_head)
                    || other_prefix(head, known_head, known.envelope.into(), &mut read)
                        .map(|it| time = it)
                        .is_some())
        };
        let known = self.table.find(hash(head, tail.first_chunk()?), fits)?;
        let length = marker + window.offset() + usize::from(known.tail);
        let timed_prefix = if known.is_timed || time != 0 { marker as u16 - known.envelope } else { 0 };
        let fields = Fields { marker: marker as u16, op_count_digits, count, count_digits, timed_prefix };
        if let Some(outline) = outline.filter(|it| it.length == length) {
            self.stencils.learn(text, outline, fields, known.meaning);
        }
        add(found, &text[..length], &fields, &known.meaning, time).then_some(length)
    }
}

#[inline(never)]
fn other_prefix(
    head: &[u8],
    known: &[u8],
    envelope: usize,
    read: impl FnOnce(&[u8]) -> Option<i64>,
) -> Option<i64> {
    // The slow path would take some of these bytes into the host's name, or take some out of it.
    let runs_on = |byte: &u8| is_host_byte(*byte) || b"[;#".contains(byte);
    let prefix = head.strip_suffix(&known[known.len() - envelope..]);
    read(prefix.filter(|prefix| !prefix.last().is_some_and(runs_on))?)
}
