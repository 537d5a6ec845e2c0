//! An alignment as plain values, for the rules and reports that are written in Python.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Alignment;
use super::explain::{Difference, Stand};
use super::gather::ProcessId;
use super::identity::Identity;
use crate::blocks::{Lane, Track};
use crate::place::Place;
use crate::scan::{Class, Scan, Sequence};

/// Calls shown before and after the divergence.
const CONTEXT: usize = 2;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct CallView {
    pub op: &'static str,
    pub count: u64,
    pub datatype: Option<&'static str>,
    pub bytes: Option<u64>,
    pub reduction: Option<&'static str>,
    /// The root or the peer, where the operation has one.
    pub root: Option<u32>,
    pub op_count: u64,
    pub place: Place,
    /// Equal for calls that fit together.
    pub key: u64,
    /// The record without its buffers and stream.
    pub text: String,
}

impl CallView {
    fn new(lane: &Lane, sequence: &Sequence, index: usize) -> Self {
        let (call, op_count) = (lane.call(index), lane.op_count(index));
        let text = format!(
            "{}: opCount {op_count:x} count {} datatype {} op {} root {} comm {:#x} [nranks={}]",
            call.op.name(),
            call.count,
            call.datatype,
            call.reduction,
            call.root,
            sequence.pointer,
            sequence.nranks
        );
        Self {
            op: call.op.name(),
            count: call.count,
            datatype: call.datatype_name(),
            bytes: call.bytes(),
            reduction: call.reduction_name(),
            root: (call.op.has_root() || call.op.has_peer()).then_some(call.root),
            op_count,
            place: lane.place(index),
            key: call.key(),
            text,
        }
    }
}

/// The members that made one and the same call at a divergence.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Group {
    pub members: Vec<(usize, Place)>,
    pub suspect: bool,
    /// The calls just before, as far back as the groups agree.
    pub before: Vec<CallView>,
    /// The call at the divergence, and the next few.
    pub calls: Vec<CallView>,
}

impl Group {
    pub(super) fn new(members: Vec<(usize, Place)>, suspect: bool, stand: &Stand, usual: &Stand) -> Self {
        let Stand { side, index } = *stand;
        let agrees = |back: &usize| side.lane.key(index - back) == usual.side.lane.key(usual.index - back);
        let shared = (1..=CONTEXT.min(index).min(usual.index)).take_while(agrees).count();
        let views = |range: std::ops::Range<usize>| {
            range.map(|index| CallView::new(&side.lane, &side.member.sequence, index)).collect()
        };
        let calls = views(index..side.len().min(index + CONTEXT + 1));
        Self { members, suspect, before: views(index - shared..index), calls }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Divergence {
    pub communicator: usize,
    pub p2p: bool,
    /// False if lost lines could also explain it. Then it is no verdict without other evidence.
    pub proven: bool,
    /// Whether the log ends within a few steps.
    pub stops: bool,
    pub difference: Difference,
    pub position: Option<u64>,
    /// Whether membership was inferred.
    pub guessed: bool,
    pub from_init: bool,
    /// Whether the suspects were picked by their earlier steps, since no group is a majority.
    pub by_pattern: bool,
    /// Largest first. With a tie that nothing breaks, none is a suspect.
    pub groups: Vec<Group>,
}

impl Divergence {
    pub fn witnesses(&self) -> impl Iterator<Item = (usize, Place)> {
        self.groups.iter().flat_map(|group| group.members.iter().copied())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct MemberView {
    pub process: ProcessId,
    pub device: Option<u32>,
    /// `None` for records that may be false.
    pub communicator: Option<usize>,
    pub rank: Option<u32>,
    pub records: usize,
    pub collectives: usize,
    /// Whether `collectives` is all that it called since Init, as far as its log goes.
    pub whole: bool,
    /// How many it has made, lost ones included, where that is known.
    pub reached: Option<u64>,
    /// Whether its set-up has begun and the log shows no more of it.
    pub is_starting: bool,
    pub destroyed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct CommunicatorView {
    pub name: Option<String>,
    pub identity: Identity,
    pub nranks: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Summary {
    pub members: Vec<MemberView>,
    pub communicators: Vec<CommunicatorView>,
    pub divergences: Vec<Divergence>,
}

impl Alignment {
    /// The member's collective at `index`.
    pub fn call(&self, scan: &Scan, member: usize, index: usize) -> Option<CallView> {
        let sequence = &self.members.get(member)?.sequence;
        let lane = Lane::new(sequence.track(Class::Collective), &scan.spill);
        (index < lane.len()).then(|| CallView::new(&lane, sequence, index))
    }

    /// Each member's records, and its collectives, after the line that `seen` gives for their source.
    pub fn counts_after(&self, scan: &Scan, seen: &BTreeMap<usize, u64>) -> Vec<(usize, usize)> {
        let count =
            |track: &Track| track.len_after(|source| seen.get(&source).copied().unwrap_or(0), &scan.spill);
        let counts =
            |own: &Sequence| (own.tracks.values().map(count).sum(), count(own.track(Class::Collective)));
        self.members.iter().map(|member| counts(&member.sequence)).collect()
    }

    pub fn summary(&self, scan: &Scan) -> Summary {
        let view = |member: &super::Member| MemberView {
            process: member.process,
            device: member.sequence.device,
            communicator: None,
            rank: member.sequence.rank,
            records: member.sequence.records(),
            collectives: member.sequence.track(Class::Collective).len(),
            whole: member.is_whole(scan),
            reached: member.reached(scan),
            is_starting: member.sequence.tracks.is_empty()
                && member.sequence.creation.is_some_and(|it| !it.complete),
            destroyed: member.sequence.destroyed,
        };
        let mut members: Vec<MemberView> = self.members.iter().map(view).collect();
        let mut communicators = Vec::new();
        for (number, it) in self.communicators.iter().enumerate() {
            it.members.iter().for_each(|&member| members[member].communicator = Some(number));
            communicators.push(CommunicatorView {
                name: it.name.clone(),
                identity: it.identity,
                nranks: it.nranks,
            });
        }
        Summary { members, communicators, divergences: self.divergences.clone() }
    }
}
