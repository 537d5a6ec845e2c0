//! A line of output as a container runtime or a log shipper has recorded it.

use std::borrow::Cow;
use std::io::{self, BufRead};

use memchr::memmem::find;
use serde_json::Value;

use super::content::HEAD_LENGTH;
use crate::parse::line::Line;
use crate::parse::time::{LastMinute, Time, TimeField};
use crate::parse::{envelope, escapes, python, wide};

/// Where each shipper puts the text: Docker and Fluent Bit, Loki, Google Cloud, journald, Splunk, Logs Insights.
pub const TEXTS: [&str; 6] = ["log", "line", "textPayload", "MESSAGE", "_raw", "@message"];
/// The same for Vector, Elastic, CloudWatch and OpenTelemetry. A program's own logger uses these too.
pub const SHARED_TEXTS: [&str; 3] = ["message", "msg", "body"];
const LEVELS: [&str; 4] = ["level", "levelname", "severity", "log.level"];
const EXCEPTIONS: [&str; 5] = ["exc_info", "exception", "stack_trace", "traceback", "error"];
/// Beside a message with no time, these show a store's refusal.
const ANSWERS: [&str; 5] = ["traceID", "code", "status", "statusCode", "errorType"];
/// Under which an export nests each record.
const ENVELOPES: [&str; 5] = ["_source", "result", "jsonPayload", "content", "attributes"];
const PODS: [&[&str]; 6] = [
    &["kubernetes", "pod_name"],
    &["kubernetes", "pod", "name"],
    &["resource", "labels", "pod_name"],
    &["labels", "pod"],
    &["pod_name"],
    &["pod"],
];
const STREAMS: [&[&str]; 12] = [
    &["host"],
    &["host", "name"],
    &["hostname"],
    &["_HOSTNAME"],
    &["labels", "host"],
    &["logStreamName"],
    &["container_id"],
    &["file"],
    &["path"],
    &["source"],
    &["labels", "filename"],
    &["log", "file", "path"],
];
const TIMES: [&str; 7] = ["timestamp", "@timestamp", "time", "date", "ts", "_time", "__REALTIME_TIMESTAMP"];

/// The spool's tag for a whole line that begins a batch. A batch that was lost would have stood before one.
pub const SEAM: u8 = b'S';
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// With nanoseconds and a zone.
const CRI_PREFIX: usize = 45;

#[derive(Default)]
pub struct Record<'a> {
    pub text: Cow<'a, [u8]>,
    pub is_stderr: bool,
    /// Whether the line goes on in the next record, where the record says.
    pub is_partial: Option<bool>,
    pub is_seam: bool,
    pub pod: Option<String>,
    /// Whatever else tells one writer's records from another's.
    pub stream: String,
    pub time: Option<Time>,
    /// Whether a program's own logger could have written it. What that says of an error is not the error's output.
    pub may_be_own: bool,
}

pub fn parse(line: &[u8]) -> Option<Record<'_>> {
    let line = without_byte_order_mark(line).trim_ascii_start();
    cri(line).or_else(|| of_value(&value(line)?)).map(unnested)
}

/// A shipper that tails a runtime's file passes its records on as they are.
pub fn unnested(outer: Record<'_>) -> Record<'_> {
    let inner = cri(&outer.text).or_else(|| of_value(&nested(&outer.text)?));
    let Some(Record { text, is_stderr, is_partial, time, .. }) = inner else { return outer };
    let text = text.into_owned().into();
    Record { text, is_stderr, is_partial, time: time.or(outer.time), may_be_own: false, ..outer }
}

/// Docker's record, or Fluent Bit's with the pod's labels, as the text of another.
pub fn nested(text: &[u8]) -> Option<Value> {
    let has = |key: &str| find(text, key.as_bytes()).is_some();
    let is_record = text.starts_with(b"{\"log\":")
        || (text.starts_with(b"{") && has("\"log\":") && has("\"kubernetes\":"));
    value(Some(text).filter(|_| is_record)?)
}

pub fn trimmed(line: &[u8]) -> &[u8] {
    without_byte_order_mark(line).trim_ascii()
}

pub fn without_byte_order_mark(line: &[u8]) -> &[u8] {
    line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line)
}

pub fn skip_byte_order_mark(reader: &mut impl BufRead) -> io::Result<()> {
    let length = if reader.fill_buf()?.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
    reader.consume(length);
    Ok(())
}

/// Whether a launcher, NCCL or Python printed the line, rather than the program's own logger.
pub fn is_output(line: &[u8]) -> bool {
    let line = escapes::plain(line);
    let text = line.trim_ascii();
    Line::parse(text).body > 0 || python::header(text) == Some(0) || envelope::behind_location(text).is_some()
}

/// Whether the start of a file could be half of a record, so that more must be awaited.
pub fn may_be_cut(start: &[u8]) -> bool {
    let is_short = start.len() < if trimmed(start).starts_with(b"20") { CRI_PREFIX } else { 16 };
    let is_open =
        || (trimmed(start).starts_with(b"{") || find(start, b"{\"").is_some()) && parse(start).is_none();
    !start.contains(&b'\n') && start.len() < HEAD_LENGTH && (is_short || is_open())
}

/// The line itself, or what follows the time and tag in Fluentd's `time<TAB>tag<TAB>{..}` and Fluent Bit's
/// `tag: [time, {..}]`.
fn object(line: &[u8]) -> Option<&[u8]> {
    let line = line.trim_ascii_end();
    match line {
        [b'{', ..] => Some(line),
        [b'2', b'0', .., b'}'] => line.splitn(3, |&byte| byte == b'\t').nth(2),
        [rest @ .., b']'] if rest.ends_with(b"}") => {
            let at = find(rest, b", {")?;
            let time = &rest[find(&rest[..at], b": [")? + 3..at];
            time.iter().all(|&byte| byte.is_ascii_digit() || byte == b'.').then(|| &rest[at + 2..])
        }
        _ => None,
    }
}

/// Reads the usual record of a container runtime, which is a whole line behind a prefix like the last one's.
#[derive(Clone, Debug, Default)]
pub struct WholeLines {
    /// The last prefix, with its digits as zeros.
    layout: Vec<u8>,
    time: Option<TimeField>,
    minute: LastMinute,
}

impl WholeLines {
    pub fn read<'a>(&mut self, line: &'a [u8]) -> Option<(Option<Time>, &'a [u8])> {
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        if self.layout.is_empty() || !wide::begins_like(line, &self.layout) {
            let record =
                cri(line).filter(|it| it.is_partial == Some(false) && !it.is_seam && !it.text.is_empty())?;
            self.layout = wide::layout(&line[..line.len() - record.text.len()]);
            self.time = TimeField::find(self.layout.split(|&it| it == b' ').next()?, 0);
        }
        let text = &line[self.layout.len()..];
        let may_be_nested = text.starts_with(b"{\"log\":") || text.get(10) == Some(&b'T');
        (!may_be_nested).then(|| (self.time.and_then(|it| it.read(line, &mut self.minute)), text))
    }
}

/// `2026-01-05T10:00:00.123456789Z stdout F text`, where `P` in place of `F` marks a piece.
fn cri(line: &[u8]) -> Option<Record<'_>> {
    line.get(10).filter(|&&it| it == b'T')?;
    let mut words = line.strip_suffix(b"\r").unwrap_or(line).splitn(4, |&byte| byte == b' ');
    let (time, stream, tag) = (words.next()?, words.next()?, words.next()?);
    let is_cri =
        time.len() > 10 && matches!(stream, b"stdout" | b"stderr") && matches!(tag, b"F" | b"P" | [SEAM]);
    is_cri.then(|| Record {
        text: words.next().unwrap_or_default().into(),
        is_stderr: stream == b"stderr",
        is_partial: Some(tag == b"P"),
        is_seam: tag == [SEAM],
        time: Time::find(time, 0),
        ..Record::default()
    })
}

pub fn value(line: &[u8]) -> Option<Value> {
    serde_json::from_str(&String::from_utf8_lossy(object(line.trim_ascii_start())?)).ok()
}

fn inner(outer: &Value) -> &Value {
    let has_text = |it: &&Value| TEXTS.iter().chain(&SHARED_TEXTS).any(|key| it.get(key).is_some());
    ENVELOPES.iter().find_map(|key| outer.get(key).filter(has_text)).unwrap_or(outer)
}

pub fn time_field(outer: &Value) -> Option<&Value> {
    let inner = inner(outer);
    TIMES.iter().find_map(|key| inner.get(key).or_else(|| outer.get(key)))
}

pub fn of_value(outer: &Value) -> Option<Record<'static>> {
    let inner = inner(outer);
    let get = |path: &[&str]| {
        [inner, outer].into_iter().find_map(|root| path.iter().try_fold(root, |value, key| value.get(key)))
    };
    let word = |path: &&[&str]| get(path)?.as_str();
    let has = |keys: &[&str]| keys.iter().any(|key| inner.get(key).is_some_and(|it| !it.is_null()));
    let first = |keys: &[&str]| keys.iter().find_map(|key| inner.get(key)?.as_str());
    let (pod, stream) = (PODS.iter().find_map(word), STREAMS.iter().filter_map(word).collect::<String>());
    let own = TEXTS.iter().find_map(|key| inner.get(key).filter(|it| it.is_string() || it.is_array()));
    let is_answer = || has(&ANSWERS) && time_field(outer).is_none();
    let text = match own {
        // journald writes a text with control characters as numbers.
        Some(Value::Array(bytes)) => {
            bytes.iter().map(|it| u8::try_from(it.as_u64()?).ok()).collect::<Option<_>>()?
        }
        Some(text) => text.as_str()?.as_bytes().to_vec(),
        None => first(&SHARED_TEXTS).filter(|_| !has(&EXCEPTIONS) && !is_answer())?.as_bytes().to_vec(),
    };
    let time = time_field(outer);
    Some(Record {
        text: text.into(),
        may_be_own: own.is_none() && has(&LEVELS) && pod.is_none() && stream.is_empty(),
        is_stderr: first(&["stream"]) == Some("stderr"),
        is_partial: match (first(&["logtag", "_p"]), first(&["partial_last"])) {
            (Some(tag), _) => Some(tag == "P"),
            (_, Some(last)) => Some(last != "true"),
            // Only Docker's own format keeps the newline.
            _ => first(&["log"]).is_none().then_some(false),
        },
        is_seam: false,
        pod: pod.map(String::from),
        time: time.and_then(|it| match it.as_str() {
            Some(text) => Time::find(text.as_bytes(), 0).or_else(|| Time::since_epoch(text.parse().ok()?)),
            None => Time::since_epoch(it.as_f64()?),
        }),
        stream,
    })
}
