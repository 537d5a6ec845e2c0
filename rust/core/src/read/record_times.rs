//! The times that a container runtime or a shipper gave a text's records. They are kept beside the text, so that a
//! wrapped log reads exactly as a plain one does.

use serde::{Deserialize, Serialize};

use crate::parse::time::Time;

/// With this many, the older ones are thinned out evenly in time. Faults lie near the end.
const MOST: usize = 1 << 13;
const MOST_SEAMS: usize = 1 << 11;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordTimes {
    lines: u64,
    /// In seconds, of the older times.
    resolution: i64,
    /// The first line of each second.
    changes: Vec<(u64, Time)>,
    /// The latest lines before which others may have been lost on their way.
    #[serde(default)]
    seams: Vec<u64>,
}

impl RecordTimes {
    /// Takes that of the next line.
    pub(super) fn push(&mut self, time: Option<Time>) {
        self.lines += 1;
        let last = self.changes.last().map(|it| it.1.second());
        self.changes.extend(time.filter(|it| Some(it.second()) != last).map(|it| (self.lines, it)));
        if self.changes.len() == MOST {
            self.thin();
        }
    }

    /// A line's time is then early by less than `resolution`, and a jump is never lost.
    fn thin(&mut self) {
        let recent = self.changes.split_off(MOST - MOST / 4);
        loop {
            let resolution = self.resolution.max(1);
            self.changes.dedup_by_key(|it| it.1.second() / resolution);
            if self.changes.len() <= MOST / 2 {
                return self.changes.extend(recent);
            }
            self.resolution = 2 * resolution;
        }
    }

    /// For the line that was pushed last.
    pub(super) fn note_seam(&mut self) {
        if self.seams.len() == MOST_SEAMS {
            self.seams.drain(..MOST_SEAMS / 2);
        }
        self.seams.push(self.lines);
    }

    pub fn has_seam(&self, after: u64, until: u64) -> bool {
        self.seams.get(self.seams.partition_point(|&it| it <= after)).is_some_and(|&it| it <= until)
    }

    pub fn at(&self, line: u64) -> Option<Time> {
        self.changes[..self.changes.partition_point(|it| it.0 <= line)].last().map(|it| it.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_times_of_a_long_log_stay_close_on_both_sides_of_a_pause() {
        let second = |line: u64| 1_700_000_000 + line as i64 + if line > 20_000 { 18_000 } else { 0 };
        let mut times = RecordTimes::default();
        (1..=100_000).for_each(|line| times.push(Time::since_epoch(second(line) as f64)));
        assert!(times.changes.len() < MOST);
        assert!(
            (1..=100_000).all(|line| (0..32).contains(&(second(line) - times.at(line).unwrap().second())))
        );
    }
}
