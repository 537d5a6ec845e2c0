//! Puts an export's records in order, by stream and then by time. Those that do not fit in memory go to a temporary
//! file in sorted runs, which are merged.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::direction::Direction;
use super::entry::Entry;
use super::{Format, status};
use crate::error::Error;
use crate::limits::Limit;
use crate::parse::time::Time;
use crate::read::Problem;

const RUN_BYTES: usize = if cfg!(test) { 4 << 10 } else { 32 << 20 };

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Row {
    pub stream: usize,
    nanos: i64,
    offset: Option<i64>,
    /// Its place in the export, counted from the oldest end.
    place: i64,
    pub line: u64,
    pub time: Option<Time>,
    pub is_stderr: bool,
    pub is_partial: bool,
    #[serde(with = "serde_bytes")]
    pub text: Vec<u8>,
}

pub struct Sorter {
    format: Format,
    streams: HashMap<String, usize>,
    direction: Direction,
    /// Settled when the first run is sorted.
    is_backwards: Option<bool>,
    /// Whether Docker's records keep their newlines. Then one without is a piece of a line.
    keeps_newlines: bool,
    rows: Vec<Row>,
    bytes: usize,
    count: i64,
    logged: u64,
    nanos: i64,
    file: Option<Rc<File>>,
    runs: Vec<Range<u64>>,
}

impl Sorter {
    pub fn new(format: Format) -> Self {
        Self {
            format,
            streams: HashMap::default(),
            direction: Direction::default(),
            is_backwards: (format == Format::Reversed).then_some(true),
            keeps_newlines: false,
            rows: Vec::new(),
            bytes: 0,
            count: 0,
            logged: 0,
            nanos: 0,
            file: None,
            runs: Vec::new(),
        }
    }

    /// How many of the records are lines of a log.
    pub fn logged(&self) -> u64 {
        self.logged
    }

    pub fn push(&mut self, entry: Entry) -> Result<(), Problem> {
        let (path, next) = (entry.labels.path(), self.streams.len());
        if self.is_backwards.is_none() {
            self.direction.note(&path, &entry);
        }
        let stream = *self.streams.entry(path).or_insert(next);
        Limit::Members.check(self.streams.len())?;
        self.count += 1;
        self.logged += u64::from(!status::is_status(&entry));
        self.bytes += size_of::<Row>() + entry.text.len();
        // One without a time stays beside its neighbour.
        self.nanos =
            if entry.time.is_some() && self.format != Format::Reversed { entry.nanos } else { self.nanos };
        let Entry { text, time, line, is_stderr, is_partial, labels, .. } = entry;
        self.keeps_newlines |= is_partial.is_none() && text.ends_with(b"\n");
        let is_partial = is_partial.unwrap_or(self.keeps_newlines && !text.ends_with(b"\n"));
        let (nanos, offset, place) = (self.nanos, labels.offset, self.count);
        self.rows.push(Row { stream, nanos, offset, place, line, time, is_stderr, is_partial, text });
        if self.bytes > RUN_BYTES { self.write_run().map_err(no_room) } else { Ok(()) }
    }

    fn sorted(&mut self) -> Vec<Row> {
        // Where nothing shows it, the order is the one that its store gives by default.
        let usual = matches!(self.format, Format::Logcli | Format::Grafana);
        let is_backwards =
            *self.is_backwards.get_or_insert_with(|| self.direction.is_backwards().unwrap_or(usual));
        let mut rows = std::mem::take(&mut self.rows);
        rows.iter_mut().filter(|_| is_backwards).for_each(|it| it.place = -it.place);
        rows.sort_unstable();
        self.bytes = 0;
        rows
    }

    fn write_run(&mut self) -> io::Result<()> {
        let file = self.file.take().map_or_else(|| tempfile::tempfile().map(Rc::new), Ok)?;
        let mut writer = BufWriter::new(&*file);
        for row in self.sorted() {
            writer.write_all(&rmp_serde::to_vec(&row).map_err(io::Error::other)?)?;
        }
        self.runs.push(self.runs.last().map_or(0, |it| it.end)..writer.stream_position()?);
        self.file = Some(Rc::clone(&file));
        Ok(())
    }

    /// Each stream's path, and all the rows.
    pub fn finish(mut self) -> Result<(Vec<String>, Rows), Problem> {
        let mut runs: Vec<Run> = vec![Box::new(self.sorted().into_iter().map(Ok))];
        for (file, range) in self.file.iter().cycle().zip(self.runs) {
            let mut reader = BufReader::new(Stretch(Rc::clone(file), range));
            runs.push(Box::new(std::iter::from_fn(move || {
                let is_over = reader.buffer().is_empty() && reader.get_ref().1.is_empty();
                (!is_over).then(|| rmp_serde::from_read(&mut reader).map_err(io::Error::other))
            })));
        }
        let mut rows = Rows { runs, heads: BinaryHeap::new() };
        (0..rows.runs.len()).try_for_each(|it| rows.advance(it)).map_err(no_room)?;
        let mut streams: Vec<_> = self.streams.into_iter().collect();
        streams.sort_unstable_by_key(|it| it.1);
        Ok((streams.into_iter().map(|it| it.0).collect(), rows))
    }
}

fn no_room(error: io::Error) -> Problem {
    Problem::Refused(Error::Spill(error).to_string())
}

type Run = Box<dyn Iterator<Item = io::Result<Row>>>;

pub struct Rows {
    runs: Vec<Run>,
    heads: BinaryHeap<Reverse<(Row, usize)>>,
}

impl Rows {
    fn advance(&mut self, run: usize) -> io::Result<()> {
        self.heads.extend(self.runs[run].next().transpose()?.map(|row| Reverse((row, run))));
        Ok(())
    }

    /// What is left of earlier streams is passed over.
    pub fn next_of(&mut self, stream: usize) -> io::Result<Option<Row>> {
        while self.heads.peek().is_some_and(|it| it.0.0.stream <= stream) {
            let Some(Reverse((row, run))) = self.heads.pop() else { break };
            self.advance(run)?;
            if row.stream == stream {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }
}

struct Stretch(Rc<File>, Range<u64>);

impl Read for Stretch {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = (self.1.end - self.1.start).min(buffer.len() as u64) as usize;
        let length = self.0.read_at(&mut buffer[..most], self.1.start)?;
        self.1.start += length as u64;
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_newest_first_come_in_order_across_runs_and_equal_times() {
        let mut sorter = Sorter::new(Format::Document);
        for number in (0..3000_u64).rev() {
            let mut entry = Entry::of_text(number.to_string().as_bytes(), number, Default::default());
            entry.labels.note("pod", ["a", "b"][number as usize % 2]);
            entry.date(&(1_700_000_000 + number / 7).to_string());
            sorter.push(entry).unwrap();
        }
        assert!(sorter.runs.len() > 10);
        let (paths, mut rows) = sorter.finish().unwrap();
        assert_eq!(paths, ["@pod=b/output.log", "@pod=a/output.log"]);
        let lines: Vec<u64> = std::iter::from_fn(|| rows.next_of(1).unwrap()).map(|it| it.line).collect();
        assert_eq!(lines, (0..3000).step_by(2).collect::<Vec<_>>());
    }
}
