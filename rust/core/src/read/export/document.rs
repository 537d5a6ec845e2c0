//! The records in a JSON document, read as a stream: Loki's, Grafana's, CloudWatch's, Cloud Logging's and
//! Elasticsearch's. They differ only in the keys under which they list them.

use std::fmt;
use std::io::{BufReader, Read};

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Deserializer, Map, Value};

use super::entry::{Counted, Entry, Position};
use super::{Sink, status};
use crate::read::labels::Labels;
use crate::read::{Problem, shipped};

const LISTS: [&str; 10] =
    ["data", "result", "results", "streams", "hits", "events", "entries", "items", "logs", "rawResponse"];
const NEXT_PAGES: [&str; 3] = ["nextToken", "NextToken", "nextPageToken"];

/// Whether it is JSON as far as it goes.
pub fn is_json(head: &[u8]) -> bool {
    matches!(head.first(), Some(b'[' | b'{'))
        && Deserializer::from_slice(head)
            .into_iter::<IgnoredAny>()
            .find_map(Result::err)
            .is_none_or(|it| it.is_eof())
}

pub fn read(reader: impl Read, sink: &mut Sink) -> Result<bool, Problem> {
    let (position, mut reader) = (Position::default(), BufReader::new(reader));
    shipped::skip_byte_order_mark(&mut reader)?;
    let mut json = Deserializer::from_reader(Counted(reader, &position));
    let mut state = State {
        position: &position,
        sink,
        text_line: 0,
        count: 0,
        promised: 0,
        has_more: false,
        problem: None,
    };
    // Pages may have been saved one after another.
    while json.end().is_err() {
        if let Err(error) = (Node { state: &mut state, role: Role::Listed }).deserialize(&mut json) {
            return Err(state.problem.unwrap_or_else(|| Problem::in_format(error.into(), "JSON")));
        }
    }
    Ok(state.has_more || state.promised > state.count)
}

struct State<'a, 's> {
    position: &'a Position,
    sink: &'a mut Sink<'s>,
    /// That of the latest key that may hold a record's text.
    text_line: u64,
    count: u64,
    /// How many records the store says that there are.
    promised: u64,
    has_more: bool,
    problem: Option<Problem>,
}

impl State<'_, '_> {
    fn line(&self) -> u64 {
        self.position.newlines.get() + 1
    }

    fn emit<E: de::Error>(&mut self, entry: Entry) -> Result<(), E> {
        self.count += 1;
        self.position.since_record.set(0);
        (self.sink)(entry).map_err(|problem| E::custom(self.problem.insert(problem)))
    }
}

#[derive(Clone, Copy)]
enum Role<'a> {
    /// A record, or something that lists records.
    Listed,
    /// A part of one, which is kept as a value.
    Field,
    /// Loki's lines of one stream, and then one of them.
    Values(&'a Labels),
    Pair(&'a Labels),
}

struct Node<'n, 'a, 's> {
    state: &'n mut State<'a, 's>,
    role: Role<'n>,
}

impl<'de> DeserializeSeed<'de> for Node<'_, '_, '_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, json: D) -> Result<Value, D::Error> {
        json.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident $kind:ty),*) => {$(
        fn $method<E>(self, value: $kind) -> Result<Value, E> {
            Ok(value.into())
        }
    )*};
}

impl<'de> Visitor<'de> for Node<'_, '_, '_> {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("JSON")
    }

    scalars!(visit_bool bool, visit_i64 i64, visit_u64 u64, visit_f64 f64, visit_str &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let (state, mut kept, mut line) = (self.state, Vec::new(), 0);
        let role = match self.role {
            Role::Values(labels) => Role::Pair(labels),
            Role::Listed => Role::Listed,
            Role::Field | Role::Pair(_) => Role::Field,
        };
        while let Some(item) = items.next_element_seed(Node { state, role })? {
            kept.extend((matches!(role, Role::Field) || item.is_object()).then_some(item));
            line = if kept.len() == 2 { state.line() } else { line };
        }
        match self.role {
            Role::Pair(labels) => {
                loki(&kept, labels, line).map_or(Ok(()), |it| state.emit(it)).map(|()| Value::Null)
            }
            Role::Listed if !kept.is_empty() => {
                let cells = kept.iter().filter_map(|it| Some((it["field"].as_str()?, it["value"].clone())));
                let entry = Entry::of_json(&cells.collect(), state.text_line);
                entry.map_or(Ok(()), |it| state.emit(it)).map(|()| Value::Null)
            }
            _ => Ok(kept.into()),
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        let (state, is_listed, mut kept) = (self.state, matches!(self.role, Role::Listed), Map::new());
        let (count, first_line) = (state.count, state.line());
        while let Some(key) = fields.next_key::<String>()? {
            let is_text = shipped::TEXTS.iter().chain(&shipped::SHARED_TEXTS).any(|it| *it == key);
            state.text_line = if is_text { state.line() } else { state.text_line };
            let labels = kept.get("stream").filter(|_| is_listed && key == "values").map(labels_of);
            let role = match &labels {
                Some(labels) => Role::Values(labels),
                None if is_listed && LISTS.contains(&key.as_str()) => Role::Listed,
                None => Role::Field,
            };
            let value = fields.next_value_seed(Node { state, role })?;
            kept.insert(key, value);
        }
        let value = Value::from(kept);
        // Logs Insights lists a record's fields one by one.
        let is_cell = value["field"].is_string() && value["value"].is_string();
        state.text_line = if is_cell && value["field"] == "@message" {
            state.line() - u64::from(state.line() > first_line)
        } else {
            state.text_line
        };
        if !is_listed || is_cell {
            return Ok(value);
        }
        if state.count > count {
            let total = value["total"].as_u64().or(value["total"]["value"].as_u64());
            state.promised = state.promised.max(total.unwrap_or(0));
            state.has_more = NEXT_PAGES.iter().any(|it| value[it].is_string());
        } else if let (Some(pairs), true) = (value["values"].as_array(), value["stream"].is_object()) {
            // The labels came after the lines.
            let labels = labels_of(&value["stream"]);
            let entries = pairs.iter().filter_map(|it| loki(it.as_array()?, &labels, first_line));
            entries.into_iter().try_for_each(|it| state.emit(it))?;
        } else if let Some(entries) = status::entries(&value, first_line) {
            entries.into_iter().try_for_each(|it| state.emit(it))?;
        } else if let Some(entry) = Entry::of_json(&value, state.text_line)
            .filter(|_| value["kind"] != "Event" && value["involvedObject"].is_null())
        {
            state.emit(Entry { may_be_own: false, ..entry })?;
        }
        Ok(Value::Null)
    }
}

fn labels_of(stream: &Value) -> Labels {
    let mut labels = Labels::default();
    labels.note_all(&mut String::new(), stream);
    labels
}

/// A time, a text, and perhaps more labels.
fn loki(pair: &[Value], labels: &Labels, line: u64) -> Option<Entry> {
    let mut entry = Entry::of_text(pair.get(1)?.as_str()?.as_bytes(), line, labels.clone());
    entry.date(pair[0].as_str()?);
    pair.iter().skip(2).for_each(|it| entry.labels.note_all(&mut String::new(), it));
    Some(entry)
}
