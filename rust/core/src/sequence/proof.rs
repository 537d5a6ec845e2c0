//! Decides for one difference whether anything but a fault explains it.
//!
//! A real skip or extra call pairs every later call wrongly, so the job stops. Hence a difference that a lost
//! line could also cause is a fault only if opCount rules the loss out, or if the log is undamaged there and
//! ends within a few steps. Without Init lines, an unknown offset between the two must be ruled out as well.

use super::anchor::Anchor;
use super::pace::{LAUNCH_QUEUE, Pace};
use super::period::HISTORY;
use super::resync::{self, Edit};
use super::side::Side;
use crate::scan::Class;

/// Calls on which two members must have agreed before a guess about them is acted on.
pub const PRIOR_AGREEMENT: usize = 2;
/// Damage could hide the loss of a whole step no longer than this.
const HIDEABLE_STEP: usize = 4;

/// What rules out lost lines as the cause of a difference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Proof {
    /// Nothing does.
    None,
    /// The calls do, provided that the source does not lose lines without a trace.
    Content,
    /// The calls differ at one value of a counter that numbers them.
    Counter,
}

/// A difference, and what the comparison had seen before it.
pub struct Doubt<'a> {
    pub sides: [&'a Side<'a>; 2],
    pub pace: &'a Pace<'a>,
    pub anchor: Anchor,
    pub start: [usize; 2],
    pub at: [usize; 2],
    pub agreed: usize,
    pub has_losses: bool,
}

impl Doubt<'_> {
    /// `edit` brings the sides back into agreement, if anything does. `None` means that lines were lost.
    pub fn by_content(&self, edit: Option<Edit>) -> Option<Proof> {
        let holds = match edit {
            None => self.parting(),
            Some(edit) if edit.contains(&0) => self.gap(edit)?,
            Some(edit) => self.change(edit)?,
        };
        let is_placed = match self.anchor {
            Anchor::Init => true,
            // Scraps of a damaged file show neither where the job was nor that it stopped.
            Anchor::Content if self.sides.iter().any(|side| side.is_in_torn_file()) => false,
            _ => self.agreed >= PRIOR_AGREEMENT && !edit.is_some_and(|edit| self.could_be_offset(edit)),
        };
        Some(if holds && is_placed && !self.may_be_lost_batch() { Proof::Content } else { Proof::None })
    }

    /// For calls that differ at one opCount. A window can hide a constant offset between the counters.
    pub fn by_counter(&self, edit: Option<Edit>) -> Proof {
        let is_offset = self.anchor != Anchor::Init && edit.is_some_and(|edit| self.could_be_offset(edit));
        if is_offset { Proof::None } else { Proof::Counter }
    }

    /// Whether a gap that passes for a lost line could be a fault, behind which the host has queued the rest.
    pub fn may_hang(&self, edit: Edit) -> bool {
        let Self { sides, at, .. } = *self;
        let ends_level = sides[0].len() - at[0] - edit[0] == sides[1].len() - at[1] - edit[1];
        let is_queued = self.pace.left(at) <= LAUNCH_QUEUE && !self.finished();
        edit.contains(&0) && ends_level && is_queued && self.anchor == Anchor::Init && self.is_intact()
    }

    /// Whether one side's call is a later one of the other's, with a seam between two batches before it.
    fn may_be_lost_batch(&self) -> bool {
        (0..2).any(|side| {
            let (own, index) = (self.sides[side], self.at[side]);
            let is_repeat = |back: &usize| own.lane.key(index - 1) == own.lane.key(index - 1 - back);
            let repeats = (1..index.min(LAUNCH_QUEUE)).take_while(is_repeat).count();
            own.follows_seam(index, repeats)
                && self.at[1 - side] < self.sides[1 - side].len()
                && !self.is_foreign(side)
        })
    }

    /// One side lacks some calls.
    fn gap(&self, edit: Edit) -> Option<bool> {
        let Self { sides, pace, at, .. } = *self;
        let (loser, count) = (usize::from(edit[0] > 0), edit[0] + edit[1]);
        let keeper = 1 - loser;
        if !pace.may_stop(at) || resync::credit(sides, at, loser, count) > 0 {
            return None;
        }
        let slide = resync::slide(sides[keeper], at[keeper], count, LAUNCH_QUEUE);
        let is_repeat = slide >= count || self.is_whole_steps(keeper, count);
        let is_pristine = self.anchor == Anchor::Init && self.is_intact();
        Some(
            pace.stops(at, slide)
                && !self.finished()
                && (!is_repeat || is_pristine)
                && !self.is_printed_twice(keeper, count, slide),
        )
    }

    /// Each side has calls that the other lacks, which takes two losses in one place.
    fn change(&self, edit: Edit) -> Option<bool> {
        let Self { sides, pace, at, .. } = *self;
        if (0..2).all(|side| {
            resync::credit(sides, at, side, edit[1 - side]).max(resync::credit(sides, at, side, 1)) > 0
        }) {
            return None;
        }
        if pace.stops(at, 0) && !self.finished() {
            return Some(true);
        }
        // The job ran on, so only a call that the other rank never makes is believable.
        let [ours, theirs] = [0, 1].map(|side| sides[side].lane.call(at[side]));
        let is_foreign = [0, 1].map(|side| self.is_foreign(side));
        let may_be_queued = pace.left(at) <= LAUNCH_QUEUE && self.is_intact() && !self.finished();
        let is_same_op = ours.op == theirs.op || sides[0].class != Class::Collective;
        let is_survivable = is_same_op || may_be_queued;
        let is_odd = if self.is_same_size() || (may_be_queued && !is_same_op) {
            is_foreign.contains(&true)
        } else {
            is_foreign[0] != is_foreign[1]
        };
        (edit == [1, 1] && is_survivable && is_odd).then_some(true).or(pace.may_stop(at).then_some(false))
    }

    /// The two never agree again, so nothing after the difference confirms that they were level before it.
    fn parting(&self) -> bool {
        let Self { sides, pace, at, .. } = *self;
        let shorter = (sides[0].len() - at[0]).min(sides[1].len() - at[1]);
        let hides_no_step =
            || self.is_intact() || pace.inner(at).or(pace.step(at)).is_some_and(|step| step > HIDEABLE_STEP);
        let is_level = match self.anchor {
            Anchor::Init if self.is_intact() => shorter <= LAUNCH_QUEUE,
            Anchor::Init | Anchor::Counter => hides_no_step() && pace.may_stop(at),
            Anchor::Neighbours => self.is_intact() && pace.may_stop(at) && pace.left(at) > 1,
            Anchor::Content => false,
        };
        is_level && (!self.finished() || self.is_same_size())
    }

    /// Whether one side could be ahead of where the comparison put it, rather than wrong.
    fn could_be_offset(&self, edit: Edit) -> bool {
        let Self { sides, at, .. } = *self;
        let departs = |side: usize| {
            let (lane, index) = (&sides[side].lane, at[side]);
            let step = self.pace.inner(at).or(self.pace.step(at));
            !lane.keys(index.saturating_sub(2 * step.unwrap_or(0))..index).contains(&lane.key(index))
        };
        // An evaluation or a short last batch, which the other side meets at another point.
        let is_occasional = |side: usize| edit[side] > 0 && departs(side) && !self.is_foreign(side);
        if (0..2).any(is_occasional) {
            return true;
        }
        let (keeper, count) = (usize::from(edit[1] > 0), edit[0] + edit[1]);
        let since_start = at[keeper].saturating_sub(self.start[keeper]).min(HISTORY);
        edit.contains(&0)
            && ((self.anchor == Anchor::Content && departs(keeper))
                || resync::slide(sides[keeper], at[keeper], count, since_start) == since_start
                || self.is_whole_steps(keeper, count))
    }

    fn is_whole_steps(&self, keeper: usize, count: usize) -> bool {
        let (lane, index) = (&self.sides[keeper].lane, self.at[keeper]);
        self.pace.step(self.at).is_some_and(|step| {
            count.is_multiple_of(step)
                && lane.keys(index.saturating_sub(2 * step)..index).contains(&lane.key(index))
        })
    }

    /// A log shipper can deliver a line again. A real extra call would have raised the counter.
    fn is_printed_twice(&self, keeper: usize, count: usize, slide: usize) -> bool {
        let (lane, index) = (&self.sides[keeper].lane, self.at[keeper]);
        let is_copy =
            |copy: usize| lane.op_count(copy) > 0 && lane.op_count(copy) == lane.op_count(copy - count);
        slide >= count && (index + count - slide..=index).any(is_copy)
    }

    fn is_foreign(&self, side: usize) -> bool {
        !self.sides[1 - side].ever_calls(self.sides[side].lane.key(self.at[side]), self.at[1 - side])
    }

    /// Then only the type, the reduction or the root differs, which NCCL may not even notice.
    fn is_same_size(&self) -> bool {
        let [ours, theirs] = [0, 1].map(|side| self.sides[side].lane.call(self.at[side]));
        (ours.op, ours.count) == (theirs.op, theirs.count)
    }

    fn is_intact(&self) -> bool {
        !self.has_losses && !self.sides.iter().any(|side| side.is_damaged())
    }

    fn finished(&self) -> bool {
        self.sides.iter().all(|side| side.member.sequence.destroyed)
    }
}
