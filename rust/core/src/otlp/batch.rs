//! What one request holds of one stream, as lines of that stream's file.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Write;
use std::time::UNIX_EPOCH;

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use opentelemetry_proto::tonic::logs::v1::{LogRecord, ResourceLogs};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::read::{Labels, SHARED_TEXTS, TEXTS};

/// How each line begins, as in `2026-01-05T10:00:00.123456789Z`. These sort as their times do.
pub type Stamp = [u8; 30];
const SECOND: u64 = 1_000_000_000;
const MILLISECOND: u64 = 1_000_000;

#[derive(Serialize, Deserialize)]
pub struct Batch {
    pub path: String,
    /// The same when it is sent again.
    pub digest: u64,
    /// Those of its first record and its last.
    pub numbers: Option<(i64, i64)>,
    /// At least one, oldest first.
    #[serde(with = "serde_bytes")]
    pub lines: Vec<u8>,
}

pub fn stamp(line: &[u8]) -> Stamp {
    line.first_chunk().copied().unwrap_or_default()
}

pub fn lines(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n')
}

impl Batch {
    pub fn start(&self) -> Stamp {
        stamp(&self.lines)
    }

    pub fn end(&self) -> Stamp {
        lines(&self.lines).next_back().map(stamp).unwrap_or_default()
    }
}

struct Line<'a> {
    nanos: u64,
    number: Option<i64>,
    record: &'a LogRecord,
}

/// The batches, and how many records they hold.
pub fn of_request(request: &[ResourceLogs], job_attribute: Option<&str>) -> (Vec<Batch>, u64) {
    let now = UNIX_EPOCH.elapsed().map_or(0, |it| it.as_nanos() as u64);
    let (mut streams, mut count) = (BTreeMap::<String, Vec<Line>>::new(), 0);
    for resource in request {
        let mut common = Labels::default();
        resource.resource.iter().for_each(|it| note(&mut common, "", &it.attributes, job_attribute));
        let mut last = (common.clone(), common.path());
        for record in resource.scope_logs.iter().flat_map(|it| &it.log_records) {
            let mut labels = common.clone();
            note(&mut labels, "", &record.attributes, job_attribute);
            if let Some(Value::KvlistValue(fields)) = value(&record.body) {
                note(&mut labels, "", &fields.values, job_attribute);
            }
            let number = labels.offset.take();
            let offset = number.map_or(0, i64::unsigned_abs);
            if labels != last.0 {
                last = (labels.clone(), labels.path());
            }
            let time = [record.time_unix_nano, record.observed_time_unix_nano].into_iter().find(|&it| it > 0);
            // A coarse time leaves room for the record's number, which tells equal lines apart and orders them.
            let nanos = time.map_or(now, |it| {
                if it % MILLISECOND == 0 { it.saturating_add(offset % MILLISECOND) } else { it }
            });
            match streams.get_mut(&last.1) {
                Some(own) => own.push(Line { nanos, number, record }),
                None => drop(streams.insert(last.1.clone(), vec![Line { nanos, number, record }])),
            }
            count += 1;
        }
    }
    (streams.into_iter().map(|(path, own)| batch(path, own)).collect(), count)
}

fn value(any: &Option<AnyValue>) -> Option<&Value> {
    any.as_ref()?.value.as_ref()
}

fn note(labels: &mut Labels, nest: &str, attributes: &[KeyValue], job_attribute: Option<&str>) {
    for attribute in attributes {
        let key: Cow<str> = if nest.is_empty() {
            (&attribute.key).into()
        } else {
            format!("{nest}.{}", attribute.key).into()
        };
        let text: Cow<str> = match value(&attribute.value) {
            Some(Value::StringValue(text)) => text.into(),
            Some(Value::IntValue(number)) => number.to_string().into(),
            Some(Value::KvlistValue(inner)) => {
                note(labels, &key, &inner.values, job_attribute);
                continue;
            }
            _ => continue,
        };
        if job_attribute == Some(&key) { labels.name_job(0, &text) } else { labels.note(&key, &text) }
    }
}

fn text(body: &Option<AnyValue>) -> &[u8] {
    match value(body) {
        Some(Value::StringValue(text)) => text.as_bytes(),
        Some(Value::BytesValue(bytes)) => bytes,
        Some(Value::KvlistValue(fields)) => {
            let field = TEXTS
                .iter()
                .chain(&SHARED_TEXTS)
                .find_map(|key| fields.values.iter().find(|it| it.key == *key));
            field.map_or(&[], |it| text(&it.value))
        }
        _ => &[],
    }
}

fn attribute<'a>(record: &'a LogRecord, keys: &[&str]) -> &'a [u8] {
    record.attributes.iter().find(|it| keys.contains(&it.key.as_str())).map_or(&[], |it| text(&it.value))
}

fn batch(path: String, mut records: Vec<Line>) -> Batch {
    records.sort_by_key(|it| it.nanos);
    let (mut lines, mut digest, mut second) =
        (Vec::new(), xxh3_64(path.as_bytes()), (u64::MAX, String::new()));
    let numbers = records.first().and_then(|it| it.number).zip(records.last().and_then(|it| it.number));
    for Line { nanos, record, .. } in records {
        if second.0 != nanos / SECOND {
            let time = jiff::Timestamp::from_second((nanos / SECOND) as i64).unwrap_or_default();
            second = (nanos / SECOND, time.strftime("%Y-%m-%dT%H:%M:%S").to_string());
        }
        let said = text(&record.body);
        // The time at which it arrived would differ the next time.
        let time = if record.time_unix_nano > 0 { nanos } else { 0 };
        digest = xxh3_64_with_seed(said, digest ^ time ^ record.observed_time_unix_nano.rotate_left(32));
        let stream =
            if attribute(record, &["log.iostream", "stream"]) == b"stderr" { "stderr" } else { "stdout" };
        // A logging library sends its traceback beside the message.
        let traceback = Some(attribute(record, &["exception.stacktrace"])).filter(|it| !it.is_empty());
        let is_piece = attribute(record, &["_p"]) == b"P" && !said.contains(&b'\n');
        for text in [said].into_iter().chain(traceback) {
            for line in text.strip_suffix(b"\n").unwrap_or(text).split(|&byte| byte == b'\n') {
                _ = write!(
                    lines,
                    "{}.{:09}Z {stream} {} ",
                    second.1,
                    nanos % SECOND,
                    if is_piece { 'P' } else { 'F' }
                );
                lines.extend_from_slice(line);
                lines.push(b'\n');
            }
        }
    }
    Batch { path, digest, numbers, lines }
}
