//! What the end of a log shows: whether training went on, and errors that no training followed.

use std::collections::BTreeMap;

use foldhash::HashSet;
use serde::Serialize;

use super::catalogue::kept;
use super::fold::Event;
use super::shapes::{may_hold_shape, shape};
use super::steps::{Counters, counters, is_step};
use crate::parse::origin;
use crate::secrets::masked;

/// How much of a source's end is searched, in bytes.
pub const TAIL: usize = 64 << 10;
/// Of each shape. The first error is the likeliest cause.
const MOST_ERRORS: usize = 16;

#[derive(Debug, Default, Serialize)]
pub struct Ending {
    first_line: u64,
    /// The lines that report a step.
    steps: Vec<u64>,
    /// Those of each step. They matter only after an event, so a log without one has none.
    counters: Vec<Counters>,
    /// Lines that are errors by their form, and that at most one step follows.
    errors: Vec<Event>,
}

impl Ending {
    /// `text` is the end of a source with so many `newlines`. A line of one of the `events` is nothing else.
    pub fn new(text: &[u8], newlines: u64, events: &[Event]) -> Self {
        let text = &text[text.len().saturating_sub(TAIL)..];
        let first_line = (newlines + 1).saturating_sub(memchr::memchr_iter(b'\n', text).count() as u64);
        let late = events.iter().filter(|it| it.last_line >= first_line);
        let taken: HashSet<u64> =
            late.flat_map(|it| it.repeats.iter().copied().chain([it.line, it.last_line])).collect();
        let lines =
            || (first_line..).zip(text.split(|&byte| byte == b'\n')).filter(|it| !taken.contains(&it.0));
        let mut ending = Self { first_line, ..Self::default() };
        let steps: Vec<_> = lines().filter(|(_, line)| is_step(line)).collect();
        ending.steps = steps.iter().map(|it| it.0).collect();
        let since = ending.steps.iter().nth_back(1).map_or(0, |&line| line + 1);
        if may_hold_shape(text) {
            for (number, line) in lines().filter(|&(number, line)| number >= since && may_hold_shape(line)) {
                ending.note_error(number, line);
            }
        }
        if !events.is_empty() {
            ending.counters = steps.iter().map(|it| counters(it.1)).collect();
        }
        ending
    }

    fn note_error(&mut self, number: u64, line: &[u8]) {
        let line = origin::plain(line);
        let Some(piece) = line.trim_ascii_end().rsplit(|&byte| byte == b'\r').next() else { return };
        let piece = masked(origin::unquoted(piece));
        let (mut origin, body) = origin::unwrap(&piece);
        let Some((name, at)) = shape(&piece[body..]) else { return };
        if self.errors.iter().filter(|it| it.fields["shape"] == name).count() == MOST_ERRORS {
            return;
        }
        origin.refine(&piece[..body + at]);
        self.errors.push(Event {
            signature: None,
            line: number,
            last_line: number,
            repeats: Vec::new(),
            count: 1,
            text: kept(&piece),
            start: 0,
            fields: BTreeMap::from([
                ("shape".into(), name.into()),
                ("message".into(), kept(piece[body + at..].trim_ascii_start())),
            ]),
            origin,
            context: None,
        });
    }
}
