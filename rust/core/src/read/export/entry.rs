//! One record of an export, whatever its format.

use std::cell::{Cell, OnceCell};
use std::io::{self, Read};

use serde_json::Value;

use crate::limits::Limit;
use crate::parse::time::Time;
use crate::read::Problem;
use crate::read::labels::Labels;
use crate::read::shipped::{self, Record};

#[derive(Clone, Default)]
pub struct Entry {
    pub labels: Labels,
    pub text: Vec<u8>,
    pub time: Option<Time>,
    /// What orders it. Records of one microsecond may differ in this.
    pub nanos: i64,
    pub line: u64,
    pub is_stderr: bool,
    pub is_partial: Option<bool>,
    pub may_be_own: bool,
}

impl Entry {
    pub fn new(record: Record, line: u64) -> Self {
        let Record { text, is_stderr, is_partial, time, may_be_own, .. } = record;
        let nanos = time.map_or(0, nanos);
        Self {
            text: text.into(),
            time,
            nanos,
            line,
            is_stderr,
            is_partial,
            may_be_own,
            labels: Labels::default(),
        }
    }

    pub fn of_text(text: &[u8], line: u64, labels: Labels) -> Self {
        Self::unnested(
            Record { text: text.into(), is_partial: Some(false), ..Record::default() },
            line,
            labels,
        )
    }

    fn unnested(record: Record, line: u64, mut labels: Labels) -> Self {
        shipped::nested(&record.text).iter().for_each(|it| labels.note_all(&mut String::new(), it));
        Self { labels, ..Self::new(shipped::unnested(record), line) }
    }

    pub fn of_json(value: &Value, line: u64) -> Option<Self> {
        let mut entry = Self::unnested(shipped::of_value(value)?, line, Labels::default());
        entry.labels.note_all(&mut String::new(), value);
        match shipped::time_field(value) {
            Some(Value::String(text)) => entry.date(text),
            Some(Value::Number(number)) => entry.date(&number.to_string()),
            _ => {}
        }
        Some(entry)
    }

    /// Takes the store's time, since that is what the export was ordered by.
    pub fn date(&mut self, text: &str) {
        let time = Time::find(text.as_bytes(), 0).or_else(|| Time::since_epoch(text.parse().ok()?));
        let Some(time) = time else { return };
        let exact = match text.parse::<i64>() {
            Ok(count) => Some(count.saturating_mul(10_i64.pow(19_u32.saturating_sub(text.len() as u32)))),
            Err(_) => text.parse::<jiff::Timestamp>().ok().and_then(|it| it.as_nanosecond().try_into().ok()),
        };
        (self.time, self.nanos) = (self.time.or(Some(time)), exact.unwrap_or_else(|| nanos(time)));
    }
}

fn nanos(time: Time) -> i64 {
    (time.micros - i64::from(time.clock.zone.unwrap_or(0)) * 60_000_000) * 1000
}

/// How far a parser has read. It holds a whole record in memory, so one that never ends must be stopped.
#[derive(Default)]
pub struct Position {
    pub newlines: Cell<u64>,
    pub since_record: Cell<usize>,
    /// Whether the first line ends with a carriage return and a newline.
    pub has_returns: OnceCell<bool>,
}

pub struct Counted<'a, R>(pub R, pub &'a Position);

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (length, Position { newlines, since_record, has_returns }) = (self.0.read(buffer)?, self.1);
        if let Some(at) = buffer[..length].iter().position(|&it| it == b'\n') {
            has_returns.get_or_init(|| buffer[..at].ends_with(b"\r"));
            newlines.update(|it| it + memchr::memchr_iter(b'\n', &buffer[at..length]).count() as u64);
        }
        since_record.update(|it| it + length);
        Limit::ExportRecord.check(since_record.get()).map_err(Problem::from)?;
        Ok(length)
    }
}
