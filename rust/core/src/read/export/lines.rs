//! Exports that have a record to a line: JSON lines, logcli's output, Grafana's text, and any log newest first.

use std::io::Read;

use serde_json::Value;

use super::entry::Entry;
use super::{Format, Sink, direction};
use crate::parse::time::TimeField;
use crate::read::labels::Labels;
use crate::read::{LINE_LIMIT, Lines, Problem, shipped};

const GRAFANA_HEADINGS: [&str; 3] = ["Common labels: ", "Line limit: ", "Total bytes processed: "];
const SAMPLE: usize = 40;

pub fn sniff(head: &[u8]) -> Option<Format> {
    let lines = || head.split(|&byte| byte == b'\n').filter(|it| !it.trim_ascii().is_empty()).take(SAMPLE);
    // All but a heading, or a last line that was cut.
    let mostly = |is_one: fn(&[u8]) -> bool| {
        lines().take(3).any(is_one)
            && lines().filter(|it| is_one(it)).count() * 10 >= (lines().count() - 1) * 9
    };
    if mostly(|it| shipped::parse(it).is_some()) {
        return Some(Format::Records);
    }
    if mostly(|it| logcli(it, 0).is_some()) {
        return Some(Format::Logcli);
    }
    let first = lines().take(GRAFANA_HEADINGS.len() + 2).find(|it| grafana(it).is_some())?;
    let has_heading = GRAFANA_HEADINGS.iter().any(|it| head.starts_with(it.as_bytes()));
    // Some programs' own lines begin with a time and a tab too.
    (has_heading || milliseconds(first).is_some() || direction::is_reversed(head)).then_some(Format::Grafana)
}

pub fn read(reader: impl Read, format: Format, sink: &mut Sink) -> Result<(), Problem> {
    let (mut lines, mut number) = (Lines::new(reader), 1);
    let (mut common, mut last) = (Labels::default(), None::<Entry>);
    while let Some(run) = lines.next_run() {
        for whole in run.split_inclusive(|&byte| byte == b'\n') {
            let line = whole.strip_suffix(b"\n").unwrap_or(whole);
            let line = shipped::without_byte_order_mark(line.strip_suffix(b"\r").unwrap_or(line));
            let entry = match format {
                Format::Records => record(line, number),
                Format::Logcli => logcli(line, number),
                Format::Grafana => grafana(line).map(|(time, text)| {
                    let mut entry = Entry::of_text(text, number, common.clone());
                    entry.date(&String::from_utf8_lossy(time));
                    entry
                }),
                _ => Some(Entry::of_text(line, number, Labels::default())),
            };
            match (entry, &mut last) {
                (Some(entry), _) => last.replace(entry).map_or(Ok(()), &mut *sink)?,
                // It goes on from the record before.
                (None, Some(entry)) if entry.text.len() < LINE_LIMIT => {
                    entry.text.extend((!entry.text.ends_with(b"\n")).then_some(b'\n'));
                    entry.text.extend_from_slice(line);
                    entry.text.push(b'\n');
                }
                (None, Some(entry)) => {
                    let rest = Entry { text: line.into(), line: number, ..entry.clone() };
                    sink(std::mem::replace(entry, rest))?;
                }
                (None, None) => {
                    let labels = line.strip_prefix(GRAFANA_HEADINGS[0].as_bytes());
                    let labels = labels.and_then(|it| serde_json::from_slice::<Value>(it).ok());
                    labels.iter().for_each(|it| common.note_all(&mut String::new(), it));
                }
            }
            number += u64::from(whole.ends_with(b"\n"));
        }
    }
    last.map_or(Ok(()), sink)?;
    lines.take_failure().map_or(Ok(()), |error| Err(error.into()))
}

fn record(line: &[u8], number: u64) -> Option<Entry> {
    let of_json = || {
        let mut entry = Entry::of_json(&shipped::value(line)?, number)?;
        entry.may_be_own &= !shipped::is_output(&entry.text);
        Some(entry)
    };
    of_json().or_else(|| Some(Entry::new(shipped::parse(line)?, number)))
}

/// `2026-01-05T10:00:00Z {pod="a", app="b"}   text`
fn logcli(line: &[u8], number: u64) -> Option<Entry> {
    let time = TimeField::find(line, 0).filter(|it| it.has_zone() && line.get(10) == Some(&b'T'))?;
    let (mut rest, mut labels) = (line[time.end..].strip_prefix(b" {")?, Labels::default());
    while !rest.starts_with(b"}") {
        let (name, quoted) = rest.split_at(memchr::memchr(b'=', rest)?);
        name.iter().all(|it| it.is_ascii_alphanumeric() || *it == b'_').then_some(())?;
        let mut values = serde_json::Deserializer::from_slice(&quoted[1..]).into_iter::<String>();
        labels.note(&String::from_utf8_lossy(name), &values.next()?.ok()?);
        rest = &quoted[1 + values.byte_offset()..];
        rest = rest.strip_prefix(b", ").unwrap_or(rest);
    }
    let mut entry = Entry::of_text(rest[1..].trim_ascii_start(), number, labels);
    entry.date(&String::from_utf8_lossy(&line[..time.end]));
    Some(entry)
}

fn milliseconds(line: &[u8]) -> Option<&[u8]> {
    line.get(..14)?.strip_suffix(b"\t").filter(|it| it.iter().all(u8::is_ascii_digit))
}

/// The time and the text. Newer releases give the time twice.
fn grafana(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let count = milliseconds(line);
    let rest = &line[count.map_or(0, |it| it.len() + 1)..];
    let (time, text) = rest.split_at(TimeField::find(rest, 0)?.end);
    Some((count.unwrap_or(time), text.strip_prefix(b"\t").or(text.is_empty().then_some(text))?))
}
