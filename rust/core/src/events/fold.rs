//! Events, with repeats folded so that a flood of warnings takes no room.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::event::{Context, Event};
use crate::parse::origin::Origin;
use crate::parse::time::Time;

/// Of one signature's distinct events from one origin, so many of the first and of the last are kept.
const KEPT: usize = 32;
/// The same for lines that name no origin, which may be those of every rank of a large job.
const KEPT_ANONYMOUS: usize = 1 << 15;
/// The same for a warning of NCCL's, of which a process in trouble prints one for each connection.
const KEPT_WARNINGS: usize = 4;
const KEPT_REPEATS: usize = 256;
const KEPT_PEERS: usize = 64;
/// With this many different ones, the fields and the peers that events may share are forgotten.
const SHARED: usize = 1 << 16;

impl Event {
    fn count_repeat(&mut self, line: u64, peer: Option<Arc<str>>) {
        (self.count, self.last_line) = (self.count + 1, self.last_line.max(line));
        self.repeat_at(self.line.max(line));
        peer.into_iter().for_each(|it| self.add_peer(it));
    }

    fn repeat_at(&mut self, line: u64) {
        let index = self.repeats.partition_point(|&it| it <= line);
        if index < KEPT_REPEATS {
            self.repeats.truncate(KEPT_REPEATS - 1);
            self.repeats.insert(index, line);
        }
    }

    /// Which are kept does not depend on their order.
    fn add_peer(&mut self, peer: Arc<str>) {
        self.peers.insert(peer);
        if self.peers.len() > KEPT_PEERS {
            self.peers.pop_last();
        }
    }

    /// Takes in every field, or events on one line would come in the order of a hash map.
    fn order(&self) -> impl Ord {
        let Self { signature, line, last_line, count, text, start, fields, origin, context, .. } = self;
        (line, signature, origin, text, fields, start, last_line, count, context.map(|it| it as u8))
    }
}

/// Who wrote which signature: a hash of the signature and the origin, and an NCCL writer.
type Series = (u64, usize);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Events {
    series: HashMap<Series, HashMap<u64, Box<Event>>>,
    length: usize,
    #[serde(skip)]
    fields: HashSet<Arc<BTreeMap<String, String>>>,
    #[serde(skip)]
    peers: HashSet<Arc<str>>,
}

/// What makes two lines of one signature the same event.
pub struct Identity<'a> {
    pub signature: Option<usize>,
    pub origin: &'a Origin,
    pub writer: usize,
    pub context: Option<Context>,
    pub fields: &'a BTreeMap<String, String>,
    /// If set, nothing folds into this event.
    pub alone: bool,
}

/// What is kept of an event's first line.
pub struct Quote {
    pub text: String,
    pub start: usize,
    pub time: Option<Time>,
}

impl Identity<'_> {
    fn keys(&self) -> (Series, u64) {
        let Self { signature, origin, writer, context, fields, .. } = *self;
        let mut hasher = FixedState::default().build_hasher();
        context.hash(&mut hasher);
        for (name, value) in fields {
            match name.as_str() {
                "message" | "first" => hash_wording(value, &mut hasher),
                "peer" if writer != 0 => {}
                _ => (name, value).hash(&mut hasher),
            }
        }
        ((FixedState::default().hash_one((signature, origin, fields.get("shape"))), writer), hasher.finish())
    }

    fn peer(&self) -> Option<&str> {
        self.fields.get("peer").filter(|_| self.writer != 0).map(String::as_str)
    }
}

impl Events {
    /// Notes a later repeat of a known event, if it holds no text that is not kept already.
    pub(super) fn repeat(&mut self, identity: &Identity, line: u64) -> bool {
        let (series, key) = identity.keys();
        let known = self.series.get_mut(&series).and_then(|it| it.get_mut(&key));
        let peer = identity.peer().map(|it| self.peers.get(it));
        let Some(known) = known.filter(|it| it.line < line && peer != Some(None)) else { return false };
        known.count_repeat(line, peer.flatten().cloned());
        true
    }

    /// `quote` is called only for the earliest line so far.
    pub(super) fn note(&mut self, identity: &Identity, line: u64, quote: impl FnOnce() -> Quote) {
        let Identity { signature, origin, writer, context, fields, alone } = *identity;
        if self.fields.len().max(self.peers.len()) > SHARED {
            (self.fields, self.peers) = Default::default();
        }
        let ((series, key), peer) = (identity.keys(), identity.peer().map(|it| shared(&mut self.peers, it)));
        let key = if alone { FixedState::default().hash_one((key, line)) } else { key };
        let series = self.series.entry(series).or_default();
        if let Some(known) = series.get_mut(&key) {
            known.count_repeat(line, peer);
            // Interleaved tracebacks are closed in no particular order.
            if line < known.line {
                Quote { text: known.text, start: known.start, time: known.time } = quote();
                (known.line, known.fields) = (line, shared(&mut self.fields, fields));
            }
            return;
        }
        let (Quote { text, start, time }, fields) = (quote(), shared(&mut self.fields, fields));
        let (origin, peers) = (origin.clone(), peer.into_iter().collect());
        let event = Event {
            peers,
            signature,
            line,
            last_line: line,
            repeats: Vec::new(),
            count: 1,
            text,
            start,
            time,
            fields,
            origin,
            context,
        };
        let kept = kept(&event, writer);
        series.insert(key, event.into());
        self.length += 1;
        if series.len() > 4 * kept {
            self.length -= prune(series, kept);
        }
    }

    /// `folds` tells by signature whether repeats are one event. `writers` renumbers the later chunk's.
    pub fn append(&mut self, later: Self, shift: u64, writers: &[usize], folds: impl Fn(usize) -> bool) {
        for ((hash, writer), events) in later.series {
            let series = self.series.entry((hash, writers[writer])).or_default();
            self.length -= series.len();
            for (key, mut event) in events {
                (event.line, event.last_line) = (event.line + shift, event.last_line + shift);
                let key = if event.signature.is_none_or(&folds) {
                    key
                } else {
                    FixedState::default().hash_one((key, shift))
                };
                event.repeats.iter_mut().for_each(|line| *line += shift);
                if let Some(known) = series.get_mut(&key) {
                    (known.count, known.last_line) = (known.count + event.count, event.last_line);
                    [event.line].into_iter().chain(event.repeats).for_each(|line| known.repeat_at(line));
                    event.peers.into_iter().for_each(|it| known.add_peer(it));
                } else {
                    series.insert(key, event);
                }
            }
            self.length += series.len();
        }
    }

    pub fn len(&self) -> usize {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = &Event> {
        self.series.values().flat_map(HashMap::values).map(Box::as_ref)
    }

    /// For each event, a hash of what it says.
    pub fn kinds(&self) -> impl Iterator<Item = u64> {
        self.series.values().flatten().map(|(key, it)| FixedState::default().hash_one((key, it.signature)))
    }

    pub fn trim(&mut self) {
        for (&(_, writer), series) in &mut self.series {
            if let Some(kept) = series.values().next().map(|event| kept(event, writer)) {
                self.length -= prune(series, kept);
            }
        }
    }

    /// The events in order, each with its NCCL writer.
    pub fn finish(mut self) -> Vec<(usize, Box<Event>)> {
        self.trim();
        let mut events = Vec::new();
        for ((_, writer), series) in self.series {
            events.extend(series.into_values().map(|event| (writer, event)));
        }
        // Nearly all differ in their line, which is quick to compare.
        events.sort_by_cached_key(|it| it.1.line);
        events.sort_by(|(a_writer, a), (b_writer, b)| (a.order(), a_writer).cmp(&(b.order(), b_writer)));
        events
    }
}

/// Free text is full of ports, addresses and counters, so a word with a digit counts only for its other letters.
pub fn hash_wording(text: &str, hasher: &mut impl Hasher) {
    for word in text.as_bytes().split(|it| !it.is_ascii_alphanumeric() && it.is_ascii()) {
        if word.iter().any(u8::is_ascii_digit) {
            word.iter().filter(|it| !it.is_ascii_hexdigit()).for_each(|it| it.hash(hasher));
        } else {
            word.hash(hasher);
        }
    }
}

fn shared<T: Hash + Eq + ToOwned + ?Sized>(known: &mut HashSet<Arc<T>>, value: &T) -> Arc<T>
where
    Arc<T>: From<T::Owned>,
{
    known.get(value).cloned().unwrap_or_else(|| {
        let new = Arc::from(value.to_owned());
        known.insert(Arc::clone(&new));
        new
    })
}

fn kept(Event { origin, fields, .. }: &Event, writer: usize) -> usize {
    // A launcher's label stands for a whole host, or for the whole job.
    if writer == 0
        && origin.rank.or(origin.group_rank).or(origin.pid).is_none()
        && !fields.contains_key("shape")
    {
        KEPT_ANONYMOUS
    } else if writer != 0 && fields.contains_key("message") {
        KEPT_WARNINGS
    } else {
        KEPT
    }
}

/// Returns how many it dropped.
fn prune(series: &mut HashMap<u64, Box<Event>>, kept: usize) -> usize {
    let before = series.len();
    if series.len() > 2 * kept {
        let mut firsts: Vec<u64> = series.values().map(|event| event.line).collect();
        let mut lasts: Vec<u64> = series.values().map(|event| event.last_line).collect();
        let (early, late) =
            (*firsts.select_nth_unstable(kept).1, *lasts.select_nth_unstable(series.len() - kept - 1).1);
        series.retain(|_, event| event.line < early || event.last_line > late);
    }
    before - series.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_cite_their_first_line_in_whatever_order_they_come() {
        for lines in [[27, 30, 32], [32, 27, 30], [30, 32, 27]] {
            let (mut events, origin) = (Events::default(), &Origin::default());
            for line in lines {
                let fields = &BTreeMap::from([("message".into(), format!("port {line}"))]);
                let identity =
                    Identity { signature: None, origin, writer: 0, context: None, fields, alone: false };
                events.note(&identity, line, || Quote { text: format!("line {line}"), start: 0, time: None });
            }
            let [(_, event)] = &events.finish()[..] else { panic!("not folded") };
            assert_eq!((event.line, event.last_line, event.count), (27, 32, 3));
            assert_eq!(event.repeats, [30, 32]);
            assert_eq!((&*event.text, &*event.fields["message"]), ("line 27", "port 27"));
        }
    }

    #[test]
    fn events_that_differ_only_in_their_writer_have_one_order() {
        let (mut events, origin, fields) = (Events::default(), Origin::default(), BTreeMap::new());
        for writer in 0..20 {
            let identity = Identity {
                signature: Some(0),
                origin: &origin,
                writer,
                context: None,
                fields: &fields,
                alone: false,
            };
            events.note(&identity, 1, || Quote { text: "NCCL WARN x".into(), start: 0, time: None });
        }
        assert!(events.finish().iter().map(|it| it.0).eq(0..20));
    }
}
