//! The columns of `collectives`. `ddptrace.store.schemas` documents them, and a test keeps the two equal.

use std::collections::BTreeMap;

use parquet::errors::Result;
use parquet::schema::types::SchemaDescriptor;

use super::deltas::{Deltas, Sink};
use super::dictionary::Dictionary;
use super::{Encoded, Labels};
use crate::blocks::Track;
use crate::scan::{Class, Scan};
use crate::sequence::{Alignment, Member};

pub const SCHEMA: &str = "message schema {
    optional binary job_id (STRING);
    optional binary job_key (STRING);
    optional int32 attempt;
    optional int32 rank;
    optional binary host (STRING);
    optional int64 pid;
    optional binary communicator (STRING);
    optional int32 communicator_rank;
    optional int32 nranks;
    optional int64 position;
    optional int64 op_count;
    optional binary op (STRING);
    optional int64 count;
    optional binary datatype (STRING);
    optional int64 bytes;
    optional binary reduction (STRING);
    optional int32 root;
    optional int32 peer;
    optional binary file (STRING);
    optional int64 line;
    optional int64 time (TIMESTAMP(MICROS,true));
}";

/// A stretch of one track.
pub struct Part<'a> {
    labels: &'a Labels,
    number: usize,
    member: &'a Member,
    class: Class,
    track: Track,
    /// The index of its first entry in the whole track.
    start: usize,
}

impl<'a> Part<'a> {
    pub fn all(alignment: &'a Alignment, labels: &'a Labels, limit: usize) -> impl Iterator<Item = Self> {
        alignment.members.iter().enumerate().flat_map(move |(number, member)| {
            member.sequence.tracks.iter().flat_map(move |(&class, track)| {
                track.parts(limit).scan(0, move |next, track| {
                    let start = std::mem::replace(next, *next + track.len());
                    Some(Self { labels, number, member, class, track, start })
                })
            })
        })
    }

    pub fn len(&self) -> usize {
        self.track.len()
    }
}

/// The numbers of the columns `position`, `op_count`, `line` and `time`.
const RISING: [usize; 4] = [9, 10, 19, 20];

/// The columns of one row group.
pub fn encode(
    parts: &[Part],
    scan: &Scan,
    files: &BTreeMap<usize, String>,
    schema: &SchemaDescriptor,
) -> Result<Vec<Encoded>> {
    let (mut rows, mut sinks) = (Rows::default(), RISING.map(|it| (it, Sink::new(Vec::new()))));
    let mut rising = sinks.each_mut().map(|(number, sink)| Deltas::new(schema.column(*number), sink));
    parts.iter().try_for_each(|part| rows.extend(part, scan, files, &mut rising))?;
    let (closed, mut columns) = (rising.map(Deltas::close), rows.finish(schema)?);
    for ((number, sink), closed) in sinks.into_iter().zip(closed) {
        columns.insert(number, (sink.into_inner()?.into(), closed?));
    }
    Ok(columns)
}

/// All other columns.
#[derive(Default)]
struct Rows<'a> {
    job_id: Dictionary<&'a str>,
    job_key: Dictionary<&'a str>,
    attempt: Dictionary<i32>,
    rank: Dictionary<i32>,
    host: Dictionary<&'a str>,
    pid: Dictionary<i64>,
    communicator: Dictionary<&'a str>,
    communicator_rank: Dictionary<i32>,
    nranks: Dictionary<i32>,
    op: Dictionary<&'a str>,
    count: Dictionary<i64>,
    datatype: Dictionary<&'a str>,
    bytes: Dictionary<i64>,
    reduction: Dictionary<&'a str>,
    root: Dictionary<i32>,
    peer: Dictionary<i32>,
    file: Dictionary<&'a str>,
}

impl<'a> Rows<'a> {
    fn extend(
        &mut self,
        part: &Part<'a>,
        scan: &'a Scan,
        files: &'a BTreeMap<usize, String>,
        [positions, op_counts, lines, times]: &mut [Deltas; 4],
    ) -> Result<()> {
        let Part { labels, number, member, class, mut start, .. } = *part;
        let (small, large) = (|value: u32| i32::try_from(value).ok(), |value: u64| i64::try_from(value).ok());
        let process = &scan.sources[member.process.0].processes[member.process.1];
        let rows = part.len();
        self.job_id.repeat(Some(&labels.job_id), rows);
        self.job_key.repeat(Some(&labels.job_key), rows);
        self.attempt.repeat(Some(labels.attempt), rows);
        self.rank.repeat(labels.ranks[number], rows);
        self.host.repeat(member.pid.map(|_| process.host.as_str()), rows);
        self.pid.repeat(member.pid.map(i64::from), rows);
        self.communicator.repeat(labels.communicators[number].as_deref(), rows);
        self.communicator_rank.repeat(member.sequence.rank.and_then(small), rows);
        self.nranks.repeat(small(member.sequence.nranks), rows);

        let position = member.positions(class, scan);
        for (calls, picks, stamps) in part.track.columns(&scan.spill) {
            let calls = || calls.iter();
            self.op.pick(calls().map(|call| Some(call.op.name())), &picks);
            self.count.pick(calls().map(|call| large(call.count)), &picks);
            self.datatype.pick(calls().map(|call| call.datatype_name()), &picks);
            self.bytes.pick(calls().map(|call| call.bytes().and_then(large)), &picks);
            self.reduction.pick(calls().map(|call| call.reduction_name()), &picks);
            self.root.pick(calls().map(|call| small(call.root).filter(|_| call.op.has_root())), &picks);
            self.peer.pick(calls().map(|call| small(call.root).filter(|_| call.op.has_peer())), &picks);
            self.file.repeat(Some(&files[&stamps[0].place.source()]), stamps.len());
            positions.extend(stamps.iter().enumerate().map(|(at, stamp)| position(start + at, *stamp)))?;
            op_counts.extend(stamps.iter().map(|stamp| Some(stamp.op_count)))?;
            lines.extend(stamps.iter().map(|stamp| Some(stamp.place.line())))?;
            let utc =
                |time: i64| u64::try_from(time.checked_add(labels.time_offset.filter(|_| time != 0)?)?).ok();
            times.extend(stamps.iter().map(|stamp| utc(stamp.time)))?;
            start += stamps.len();
        }
        Ok(())
    }

    fn finish(self, schema: &SchemaDescriptor) -> Result<Vec<Encoded>> {
        let column = |number| schema.column(number);
        Ok(vec![
            self.job_id.finish(column(0))?,
            self.job_key.finish(column(1))?,
            self.attempt.finish(column(2))?,
            self.rank.finish(column(3))?,
            self.host.finish(column(4))?,
            self.pid.finish(column(5))?,
            self.communicator.finish(column(6))?,
            self.communicator_rank.finish(column(7))?,
            self.nranks.finish(column(8))?,
            self.op.finish(column(11))?,
            self.count.finish(column(12))?,
            self.datatype.finish(column(13))?,
            self.bytes.finish(column(14))?,
            self.reduction.finish(column(15))?,
            self.root.finish(column(16))?,
            self.peer.finish(column(17))?,
            self.file.finish(column(18))?,
        ])
    }
}
