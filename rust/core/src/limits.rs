//! How much one file may hold before it is refused. `docs/limits.md` gives the reasons.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Limit {
    Ranks,
    Count,
    Processes,
    Communicators,
    Events,
    Nesting,
    Expansion,
    Members,
    ArchiveHeader,
    ExportRecord,
    DumpSize,
    DumpValues,
    DumpDepth,
    DumpExpansion,
}

/// A text may reach this many bytes however well it was compressed.
pub const FREE_EXPANSION: u64 = 1 << 30;
/// Or so much of the scanner's effort, which takes a few seconds however short or slow its lines are.
pub const FREE_EFFORT: i64 = 80_000_000;
/// Per-collective lines can be the same at every step, so they count for this much less.
pub const RECORDS_DISCOUNT: u64 = 100;

impl Limit {
    pub const fn most(self) -> u64 {
        match self {
            Self::Ranks | Self::Communicators | Self::Events => 1_000_000,
            Self::Count => u64::MAX,
            Self::Processes => 250_000,
            Self::Nesting => 8,
            Self::Expansion => 200,
            Self::Members => 100_000,
            Self::ArchiveHeader => 1 << 20,
            Self::ExportRecord => 16 << 20,
            Self::DumpSize => 128 << 20,
            Self::DumpValues => 8_000_000,
            Self::DumpDepth => 100,
            Self::DumpExpansion => 1_000_000_000,
        }
    }

    pub fn is_passed_by(self, amount: usize) -> bool {
        amount as u64 > self.most()
    }

    pub fn check(self, amount: usize) -> Result<(), Self> {
        if self.is_passed_by(amount) { Err(self) } else { Ok(()) }
    }
}

impl std::fmt::Display for Limit {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (amount, unit) = match self {
            Self::Ranks => (self.most(), "ranks in a communicator"),
            Self::Count => (self.most().count_ones().into(), "bits in a count"),
            Self::Processes => (self.most(), "processes in a file"),
            Self::Communicators => (self.most(), "communicators in a file, counted once for each rank"),
            Self::Events => (self.most(), "distinct events in a file"),
            Self::Nesting => (self.most(), "nested archives and compressions"),
            Self::Expansion => (self.most(), "times its size, once expanded (decompress it first)"),
            Self::Members => (self.most(), "members in an archive, or streams in an export"),
            Self::ExportRecord => (self.most() >> 20, "MiB for a record of an export"),
            Self::ArchiveHeader => (self.most() >> 20, "MiB for a member's header"),
            Self::DumpSize => (self.most() >> 20, "MiB for a dump"),
            Self::DumpValues => (self.most(), "values in a dump"),
            Self::DumpDepth => (self.most(), "levels of nesting in a dump"),
            Self::DumpExpansion => (self.most(), "values in a dump, once its references are expanded"),
        };
        let digits = amount.to_string();
        let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
        write!(out, "past the limit of {} {unit}", groups.join(","))
    }
}
