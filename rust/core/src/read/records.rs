//! Makes lines of a container runtime's or a shipper's records.
//!
//! Every record gives a line, so line numbers hold. A rejoined line stands where its last piece stood.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::lines::LINE_LIMIT;
use super::record_times::RecordTimes;
use super::shipped::{self, Record, WholeLines};
use crate::parse::envelope::is_host_byte;

/// Docker splits a line at this many bytes.
const DOCKER_PIECE: usize = 16 << 10;
const MOST_WAITING: usize = 64;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Records {
    /// If so, a record without one is only a piece of a line.
    keeps_newlines: bool,
    /// Whether records that might be a program's own have turned out to hold its output.
    is_export: bool,
    first_stream: Option<String>,
    /// Pieces that await their end, by their writer's prefix and by whether they are of stderr.
    waiting: BTreeMap<(String, bool), Vec<u8>>,
    pub times: RecordTimes,
    #[serde(skip)]
    whole: WholeLines,
}

impl Records {
    pub fn sniff(lines: &[&[u8]]) -> Option<Self> {
        let filled = || lines.iter().filter(|line| !line.trim_ascii().is_empty());
        let records: Vec<Record> = filled().filter_map(|line| shipped::parse(line)).collect();
        // The second line counts too, since an excerpt may begin in mid-line.
        if !filled().take(2).any(|line| shipped::parse(line).is_some())
            && records.len() * 2 <= filled().count()
        {
            return None;
        }
        let is_export = records.iter().any(shows_export);
        Some(Self {
            keeps_newlines: records
                .iter()
                .any(|it| it.text.ends_with(b"\n") || it.text.len() == DOCKER_PIECE),
            is_export,
            ..Self::default()
        })
    }

    /// Takes a line, without its newline.
    pub fn push(&mut self, line: &[u8], out: &mut Vec<u8>) {
        let is_simple = self.waiting.is_empty() && self.first_stream.as_ref().is_some_and(String::is_empty);
        if let Some((time, text)) = is_simple.then(|| self.whole.read(line)).flatten() {
            self.times.push(time);
            return out.extend_from_slice(text);
        }
        let record = shipped::parse(line);
        self.times.push(record.as_ref().and_then(|it| it.time));
        if record.as_ref().is_some_and(|it| it.is_seam) {
            self.times.note_seam();
        }
        self.is_export = self.is_export || record.as_ref().is_some_and(shows_export);
        match record.filter(|it| !it.may_be_own || (self.is_export && is_one_line(it))) {
            Some(record) => self.write(&record, out),
            None => out.extend_from_slice(line),
        }
    }

    fn write(&mut self, record: &Record, out: &mut Vec<u8>) {
        let ended = record.text.strip_suffix(b"\n");
        let is_partial = record.is_partial.unwrap_or(self.keeps_newlines && ended.is_none());
        let key = (self.prefix(record), record.is_stderr);
        let mut text = self.waiting.remove(&key).unwrap_or_else(|| key.0.clone().into_bytes());
        for (index, line) in ended.unwrap_or(&record.text).split(|&byte| byte == b'\n').enumerate() {
            if index > 0 {
                text.push(b'\r');
                text.extend_from_slice(key.0.as_bytes());
            }
            text.extend_from_slice(line);
        }
        if !is_partial || text.len() >= LINE_LIMIT {
            return out.append(&mut text);
        }
        if self.waiting.len() == MOST_WAITING {
            self.flush(out);
        }
        self.waiting.insert(key, text);
    }

    /// An export mixes its writers' lines, so each gets a prefix like kubectl's.
    fn prefix(&mut self, record: &Record) -> String {
        match &record.pod {
            Some(pod) if (1..=253).contains(&pod.len()) && pod.bytes().all(is_host_byte) => {
                format!("[pod/{pod}] ")
            }
            // A shipper's host need not be the writer's, so this names none.
            _ if *self.first_stream.get_or_insert_with(|| record.stream.clone()) != record.stream => {
                format!("[stream/{:08x}] ", xxh3_64(record.stream.as_bytes()) >> 32)
            }
            _ => String::new(),
        }
    }

    /// Gives up waiting for the ends of lines.
    pub fn flush(&mut self, out: &mut Vec<u8>) {
        for text in std::mem::take(&mut self.waiting).into_values() {
            out.extend(out.last().is_some_and(|&last| last != b'\n').then_some(b'\r'));
            out.extend(text);
        }
    }
}

fn is_one_line(record: &Record) -> bool {
    !record.text.trim_ascii_end().contains(&b'\n')
}

fn shows_export(record: &Record) -> bool {
    record.may_be_own && is_one_line(record) && shipped::is_output(&record.text)
}
