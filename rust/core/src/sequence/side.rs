//! One side of a comparison: a member's track, and what the log says about calls missing from it.

use super::gather::{Attempt, Member};
use crate::blocks::Lane;
use crate::place::Place;
use crate::scan::Class;

/// Calls that may fall between two rotated pieces of a log before it counts as lossy.
const LOST_PER_ROTATION: usize = 2;
/// How far around a difference a call is looked for before it counts as one that a rank never makes.
const SURROUNDINGS: usize = 1 << 12;

pub struct Side<'a> {
    pub attempt: &'a Attempt<'a>,
    pub number: usize,
    pub member: &'a Member,
    pub class: Class,
    pub lane: Lane<'a>,
    /// Whether opCount numbers these calls.
    pub counts: bool,
    /// Whether only these calls raise opCount, so that a jump in it is a loss.
    owns_counter: bool,
}

impl<'a> Side<'a> {
    pub fn new(attempt: &'a Attempt, number: usize, class: Class) -> Self {
        let member = &attempt.members[number];
        let owns_counter =
            member.sequence.tracks.keys().all(|&other| other == class || other == Class::Unmatched);
        let counts = class == Class::Collective && member.counts();
        Self { attempt, number, member, class, lane: attempt.lane(number, class), counts, owns_counter }
    }

    pub fn len(&self) -> usize {
        self.lane.len()
    }

    /// Whether the log shows the communicator's creation, so that the first call is known to be the first.
    pub fn has_start(&self) -> bool {
        self.member.sequence.creation.is_some()
    }

    /// How many calls damaged lines may have cost between the call at `index` and the one before it.
    pub fn torn(&self, index: usize) -> usize {
        let sequence = &self.member.sequence;
        let from = index.checked_sub(1).map_or(sequence.first, |before| self.lane.place(before));
        self.torn_between(from, if index < self.len() { self.lane.place(index) } else { sequence.last })
    }

    /// Whether a batch of lines may have been lost just before the call at `index`, or among the `repeats` before it.
    pub fn follows_seam(&self, index: usize, repeats: usize) -> bool {
        if index >= self.len() {
            return false;
        }
        let (to, before) = (self.lane.place(index), index.checked_sub(1 + repeats));
        let from = before.map_or(self.member.sequence.first, |it| self.lane.place(it));
        let after = if from.source() == to.source() { from.line() } else { 0 };
        self.attempt.scan.sources[to.source()].record_times.has_seam(after, to.line())
    }

    fn torn_between(&self, from: Place, to: Place) -> usize {
        if from.source() != to.source() {
            return LOST_PER_ROTATION;
        }
        let damage = &self.attempt.scan.sources[from.source()].damage;
        damage.allowance(from.line()..=to.line(), self.member.pid, self.member.sequence.pointer)
    }

    pub fn is_in_torn_file(&self) -> bool {
        // An excerpt may be cut in its first line and its last.
        self.attempt.scan.sources[self.member.process.0].damage.torn_lines > 2
    }

    /// Whether it makes the call with this key anywhere near `index`.
    pub fn ever_calls(&self, key: u64, index: usize) -> bool {
        self.lane.keys(index.saturating_sub(SURROUNDINGS)..index + SURROUNDINGS).contains(&key)
    }

    /// By how much more than one opCount rises on reaching the call at `index`.
    pub fn jump(&self, index: usize) -> usize {
        if !self.owns_counter || index >= self.len() || (index == 0 && !self.has_start()) {
            return 0;
        }
        let expected = index.checked_sub(1).map_or(0, |before| self.lane.op_count(before).saturating_add(1));
        self.lane.op_count(index).saturating_sub(expected).try_into().unwrap_or(usize::MAX)
    }

    /// The same over the `reach` calls up to `index`. Among equal calls a loss does not show at once.
    pub fn torn_within(&self, index: usize, reach: usize) -> usize {
        let from =
            index.checked_sub(reach).map_or(self.member.sequence.first, |before| self.lane.place(before));
        self.torn_between(from, self.lane.place(index))
    }

    pub fn is_damaged(&self) -> bool {
        self.torn_between(self.member.sequence.first, self.member.sequence.last) > 0
    }
}

/// How many calls `sides[loser]` may have lost just before its call at `at[loser]`.
pub fn allowance(sides: [&Side; 2], at: [usize; 2], loser: usize) -> usize {
    let jump = sides[loser].jump(at[loser]);
    // Large groups and graph replays make the counter jump on every rank alike.
    let own_jump = if jump > 0 && jump != sides[1 - loser].jump(at[1 - loser]) { jump } else { 0 };
    own_jump.max(sides[loser].torn(at[loser]))
}
