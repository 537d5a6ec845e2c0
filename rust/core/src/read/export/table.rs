//! The records in a CSV file, as Grafana, Logs Insights, Kibana and Cloud Logging save them.

use std::io::Read;

use csv::{ByteRecord, ErrorKind, Reader, ReaderBuilder};

use super::entry::{Counted, Entry, Position};
use super::{Format, Sink};
use crate::read::{Labels, Problem, shipped};

/// The finest first.
const TIMES: [&str; 8] =
    ["tsNs", "timestamp", "@timestamp", "time", "_time", "ts", "date", "__REALTIME_TIMESTAMP"];
const LONGEST_HEADER: usize = 8 << 10;

fn open<R: Read>(reader: R, delimiter: u8) -> Reader<R> {
    ReaderBuilder::new().delimiter(delimiter).flexible(true).from_reader(reader)
}

/// Those of the text and of the time.
fn columns(header: &ByteRecord) -> Option<(usize, usize)> {
    let find =
        |name: &&str| header.iter().position(|it| it.trim_ascii().eq_ignore_ascii_case(name.as_bytes()));
    // A table of metrics is a log itself.
    ["loss", "step"].iter().find_map(find).is_none().then_some(())?;
    Some((shipped::TEXTS.iter().chain(&shipped::SHARED_TEXTS).find_map(find)?, TIMES.iter().find_map(find)?))
}

pub fn sniff(head: &[u8]) -> Option<Format> {
    let first = &head[..memchr::memchr(b'\n', head).unwrap_or(head.len()).min(LONGEST_HEADER)];
    let is_header = |&delimiter: &u8| {
        first.contains(&delimiter)
            && open(first, delimiter).byte_headers().is_ok_and(|it| columns(it).is_some())
    };
    b",;\t".iter().copied().find(is_header).map(Format::Table)
}

pub fn read(reader: impl Read, delimiter: u8, sink: &mut Sink) -> Result<(), Problem> {
    let failure = |error: csv::Error| match error.into_kind() {
        ErrorKind::Io(error) => Problem::in_format(error, "CSV"),
        _ => Problem::Unreadable("corrupt CSV data".into()),
    };
    let position = Position::default();
    let mut table = open(Counted(reader, &position), delimiter);
    let (header, mut row) = (table.byte_headers().map_err(failure)?.clone(), ByteRecord::new());
    let (text, time) = columns(&header).ok_or_else(Problem::binary)?;
    let mut count = 0;
    while table.read_byte_record(&mut row).map_err(failure)? {
        position.since_record.set(0);
        // The reader takes a carriage return for the end of a row, and its newline for the start of the next.
        let line = row.position().map_or(0, csv::Position::line)
            + u64::from(position.has_returns.get() == Some(&true));
        let mut entry = Entry::of_text(row.get(text).unwrap_or_default(), line, Labels::default());
        entry.date(&String::from_utf8_lossy(row.get(time).unwrap_or_default()));
        count += 1;
        if entry.time.is_none() && row.len() != header.len() {
            // A program that prints a table may print its crash below it.
            sink(Entry::of_text(&row.iter().collect::<Vec<_>>().join(&delimiter), line, Labels::default()))?;
            continue;
        }
        for (_, (name, value)) in header.iter().zip(&row).enumerate().filter(|it| it.0 != text) {
            let (mut name, value) =
                (String::from_utf8_lossy(name).into_owned(), String::from_utf8_lossy(value));
            match value.starts_with('{').then(|| serde_json::from_str(&value).ok()).flatten() {
                Some(labels) => entry.labels.note_all(&mut name, &labels),
                None => entry.labels.note(&name, &value),
            }
        }
        sink(entry)?;
    }
    if count == 0 { Err(Problem::Refused("an export with no records in it".into())) } else { Ok(()) }
}
