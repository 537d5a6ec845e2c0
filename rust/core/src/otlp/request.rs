//! From a request's body to OpenTelemetry's types, within limits.

use std::borrow::Cow;
use std::io::Read;

use flate2::read::MultiGzDecoder;
use opentelemetry_proto::tonic::logs::v1::{LogsData, ResourceLogs};
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};
use regex::Regex;
use serde::Deserialize;

/// For a body, both as it is sent and once it is unpacked.
pub const MOST_BYTES: usize = 32 << 20;
/// Two bytes can stand for a record that takes two hundred in memory.
const MOST_PARTS: usize = 2_000_000;
/// prost goes no deeper.
const DEEPEST: usize = 100;

#[derive(Clone, Copy)]
pub struct Encoding {
    pub is_json: bool,
    pub is_gzip: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error("{0}")]
    Invalid(String),
    #[error("the request is past the limit of {} MiB or {MOST_PARTS} values; send smaller batches", MOST_BYTES >> 20)]
    TooLarge,
    #[error("this collector is at its limit of {0} streams")]
    TooManyStreams(usize),
    #[error("{0}")]
    Busy(String),
}

impl Rejection {
    /// A sender tries again after 429 and 503, and drops the batch after any other.
    pub fn status(&self) -> u16 {
        match self {
            Self::Invalid(_) => 400,
            Self::TooLarge => 413,
            Self::TooManyStreams(_) => 429,
            Self::Busy(_) => 503,
        }
    }
}

/// The generated type would refuse an empty request.
#[derive(Deserialize)]
struct JsonRequest {
    #[serde(default, rename = "resourceLogs")]
    resource_logs: Vec<ResourceLogs>,
    /// To pass over this spelling as unknown would drop every record unsaid.
    #[serde(default, rename = "resource_logs")]
    misspelt: Option<serde::de::IgnoredAny>,
}

pub fn decode(body: &[u8], encoding: Encoding) -> Result<Vec<ResourceLogs>, Rejection> {
    let invalid =
        |what: &str, error: &dyn std::fmt::Display| Rejection::Invalid(format!("not valid {what}: {error}"));
    let mut bytes = Cow::from(body);
    if encoding.is_gzip && !body.is_empty() {
        let mut unpacked = Vec::new();
        let mut reader = MultiGzDecoder::new(body).take(MOST_BYTES as u64 + 1);
        reader.read_to_end(&mut unpacked).map_err(|it| invalid("gzip", &it))?;
        bytes = unpacked.into();
    }
    let parts = if encoding.is_json { memchr::memchr_iter(b'{', &bytes).count() } else { parts(&bytes, 0) };
    if bytes.len() > MOST_BYTES || parts > MOST_PARTS {
        return Err(Rejection::TooLarge);
    }
    if !encoding.is_json {
        // It has the same fields as the service's request.
        return LogsData::decode(&*bytes)
            .map(|it| it.resource_logs)
            .map_err(|it| invalid("OTLP protobuf", &it));
    }
    let text = String::from_utf8_lossy(&bytes);
    let read = serde_json::from_str(&text).or_else(|_| serde_json::from_str(&without_odd_values(&text)));
    match read.map_err(|it| invalid("OTLP JSON", &it))? {
        JsonRequest { resource_logs, misspelt: None } => Ok(resource_logs),
        _ => Err(invalid("OTLP JSON", &"its keys must be in lowerCamelCase")),
    }
}

/// The generated types refuse an empty list or map, and a number such as "NaN". No such value is of use here.
fn without_odd_values(text: &str) -> Cow<'_, str> {
    let odd = Regex::new(r#""(?:arrayValue|kvlistValue)"\s*:\s*\{\s*\}|"doubleValue"\s*:\s*"[^"]*""#);
    odd.map_or(text.into(), |it| it.replace_all(text, r#""boolValue":null"#))
}

/// At least as many as the messages and strings in it. A string that looks like a message counts for a few more.
fn parts(mut bytes: &[u8], depth: usize) -> usize {
    let mut count = 0;
    while let Ok((_, kind)) = decode_key(&mut bytes) {
        let length = match kind {
            WireType::Varint => decode_varint(&mut bytes).map(|_| 0).ok(),
            WireType::LengthDelimited => decode_varint(&mut bytes).ok(),
            WireType::SixtyFourBit => Some(8),
            WireType::ThirtyTwoBit => Some(4),
            WireType::StartGroup | WireType::EndGroup => Some(0),
        };
        let Some((field, rest)) = length.and_then(|it| bytes.split_at_checked(it.try_into().ok()?)) else {
            break;
        };
        if kind == WireType::LengthDelimited && depth < DEEPEST {
            count += 1 + parts(field, depth + 1);
        }
        bytes = rest;
    }
    count
}
