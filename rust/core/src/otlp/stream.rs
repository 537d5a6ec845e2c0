//! The files of one stream, which are always in order of time and hold no batch twice.
//!
//! A stream is cut into pieces, each named for the second at which it began, so that old ones can be removed.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};

use super::batch::{Batch, Stamp, lines, stamp};
use crate::read::SEAM;

const PIECE_BYTES: u64 = 128 << 20;
const MOST_REMEMBERED: usize = 1024;
const ENDINGS: [&str; 4] = [".log", ".out", ".err", ".txt"];
/// Where a line's CRI tag stands.
const TAG: usize = size_of::<Stamp>() + " stdout ".len();
const DATE: &str = ".20260105-100000";

#[derive(Default)]
pub struct Added {
    pub repeated: u64,
    pub late: u64,
    pub bytes: u64,
}

struct Piece {
    path: PathBuf,
    start: Stamp,
    length: u64,
}

pub struct Stream {
    /// Without a piece's date.
    base: String,
    /// Oldest first. They are looked for again after a failure.
    pieces: Vec<Piece>,
    end: Stamp,
    /// The digests of all the batches that began after `remembered_after`.
    digests: HashSet<u64>,
    remembered_after: Stamp,
    /// What the next batch begins with if none is missing, where the sender numbers its records.
    next_number: Option<i64>,
}

pub fn is_piece(name: &str) -> bool {
    name.split_at_checked(name.len().saturating_sub(DATE.len())).is_some_and(|(base, date)| {
        let fits =
            |(own, wanted): (u8, u8)| own == wanted || (own.is_ascii_digit() && wanted.is_ascii_digit());
        ENDINGS.iter().any(|it| base.ends_with(it)) && date.bytes().zip(DATE.bytes()).all(fits)
    })
}

impl Stream {
    pub fn new(path: PathBuf) -> Self {
        let path = path.to_string_lossy();
        let base =
            if ENDINGS.iter().any(|it| path.ends_with(it)) { path.into() } else { format!("{path}.log") };
        let (pieces, end, digests, remembered_after) = Default::default();
        Self { base, pieces, end, digests, remembered_after, next_number: None }
    }

    /// Notes in `unsynced` the files and folders that it changes.
    pub fn add(&mut self, batch: &Batch, unsynced: &mut HashSet<PathBuf>) -> io::Result<Added> {
        if self.digests.contains(&batch.digest) {
            return Ok(Added { repeated: lines(&batch.lines).count() as u64, ..Added::default() });
        }
        let added = self.merge(batch, unsynced).inspect_err(|_| self.pieces.clear())?;
        if self.digests.len() == MOST_REMEMBERED {
            (self.digests, self.remembered_after) = (HashSet::default(), self.end);
        }
        self.digests.insert(batch.digest);
        self.next_number = batch.numbers.map(|it| it.1.saturating_add(1));
        Ok(added)
    }

    fn merge(&mut self, batch: &Batch, unsynced: &mut HashSet<PathBuf>) -> io::Result<Added> {
        let (start, end) = (batch.start(), batch.end());
        // The oldest piece is the first to be removed.
        if self.pieces.first().is_none_or(|it| !it.path.exists()) {
            self.load()?;
        }
        let digits = |part: &[u8]| {
            part.iter().filter(|it| it.is_ascii_digit()).map(|&it| char::from(it)).collect::<String>()
        };
        if self.pieces.last().is_none_or(|it| it.length >= PIECE_BYTES && start[..19] > self.end[..19]) {
            let path =
                PathBuf::from(format!("{}.{}-{}", self.base, digits(&start[..10]), digits(&start[11..19])));
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            unsynced.extend(path.ancestors().skip(1).map(Path::to_owned));
            self.pieces.push(Piece { path, start, length: 0 });
        }
        let number = self.pieces.partition_point(|it| it.start <= start).saturating_sub(1);
        let (piece, is_last) = (&mut self.pieces[number], start > self.end);
        let mut file = File::options().read(true).append(true).create(true).open(&piece.path)?;
        unsynced.insert(piece.path.clone());
        let (mut held, mut from) = (Vec::new(), piece.length);
        if !is_last {
            from = first_line(&file, piece.length, |it| it >= start)?;
            held.resize((first_line(&file, piece.length, |it| it > end)?.saturating_sub(from)) as usize, 0);
            file.read_exact_at(&mut held, from)?;
        }
        let has_seam = batch.numbers.is_none_or(|it| Some(it.0) != self.next_number);
        let merged = merged(batch, &held, start > self.remembered_after, has_seam);
        let fresh = (lines(&merged).count() - lines(&held).count()) as u64;
        let repeated = lines(&batch.lines).count() as u64 - fresh;
        let (until, bytes) = (from + held.len() as u64, (merged.len() - held.len()) as u64);
        let is_late = bytes > 0 && !(until == piece.length && merged.starts_with(&held));
        if is_late {
            replace(&piece.path, &mut file, from..until, &merged)?;
            unsynced.extend(piece.path.parent().map(Path::to_owned));
        } else {
            file.write_all(&merged[held.len()..]).inspect_err(|_| _ = file.set_len(piece.length))?;
        }
        (piece.start, piece.length, self.end) =
            (piece.start.min(start), piece.length + bytes, self.end.max(end));
        Ok(Added { repeated, late: if is_late { fresh } else { 0 }, bytes })
    }

    fn load(&mut self) -> io::Result<()> {
        let listing = Path::new(&self.base).parent().and_then(|it| fs::read_dir(it).ok());
        let mut paths =
            listing.into_iter().flatten().map(|it| Ok(it?.path())).collect::<io::Result<Vec<_>>>()?;
        paths.retain(|it| {
            it.to_str().is_some_and(|it| {
                it.len() == self.base.len() + DATE.len() && it.starts_with(&self.base) && is_piece(it)
            })
        });
        paths.sort();
        (self.pieces, self.end) = Default::default();
        for path in paths {
            let file = File::options().read(true).write(true).open(&path)?;
            // A crash may have left half a line, whose batch the journal still has.
            let size = file.metadata()?.len();
            let length = line_start(&file, size)?;
            if length < size {
                file.set_len(length)?;
            }
            self.end = self.end.max(stamp_at(&file, line_start(&file, length.saturating_sub(1))?)?);
            self.pieces.push(Piece { start: stamp_at(&file, 0)?, path, length });
        }
        self.remembered_after = self.end;
        Ok(())
    }
}

/// The batch with `held`, which are the stream's lines of the same span of time.
///
/// Two batches that follow each other share at most the time at which they meet, and there equal lines are no
/// repeats. One that overlaps further was sent before, perhaps cut differently.
fn merged(batch: &Batch, held: &[u8], is_remembered: bool, has_seam: bool) -> Vec<u8> {
    let mut own = batch.lines.clone();
    if has_seam && own.get(TAG) == Some(&b'F') {
        own[TAG] = SEAM;
    }
    if held.is_empty() {
        return own;
    }
    let mut plain = held.to_vec();
    for line in plain.split_inclusive_mut(|&byte| byte == b'\n').filter(|it| it.get(TAG) == Some(&SEAM)) {
        line[TAG] = b'F';
    }
    let (start, end, mut counts) = (batch.start(), batch.end(), HashMap::<_, usize>::default());
    lines(&batch.lines).for_each(|it| *counts.entry(it).or_default() += 1);
    let overlaps = lines(&plain).any(|it| start < stamp(it) && stamp(it) < end && counts.contains_key(it));
    let is_fine = |it: Stamp| it[23..29] != *b"000000";
    let may_be_forgotten = !is_remembered || (is_fine(start) && is_fine(end));
    let is_known = overlaps || (may_be_forgotten && memchr::memmem::find(&plain, &batch.lines).is_some());

    // Held lines at the time of its start are of the batch before it, and those at its end of the one after.
    let pairs: Vec<_> = lines(held).zip(lines(&plain)).collect();
    let (before, after) = pairs.split_at(pairs.partition_point(|it| stamp(it.0) < end || start == end));
    let mut is_other = |it: &&(_, _)| {
        !is_known || counts.get_mut(it.1).and_then(|it| it.checked_sub(1).map(|left| *it = left)).is_none()
    };
    let mut all: Vec<&[u8]> = before.iter().rev().filter(&mut is_other).map(|it| it.0).collect();
    all.reverse();
    all.extend(lines(&own).chain(after.iter().filter(is_other).map(|it| it.0)));
    all.sort_by_key(|it| stamp(it));
    all.concat()
}

/// A crash leaves either the old file or the new one. The draft lies in a hidden folder, where nothing reads it.
fn replace(path: &Path, old: &mut File, range: std::ops::Range<u64>, text: &[u8]) -> io::Result<()> {
    let folder = path.with_file_name(".draft");
    fs::create_dir_all(&folder)?;
    let draft = folder.join(path.file_name().unwrap_or_default());
    let mut new = File::create(&draft)?;
    old.rewind()?;
    io::copy(&mut Read::by_ref(old).take(range.start), &mut new)?;
    new.write_all(text)?;
    old.seek(SeekFrom::Start(range.end))?;
    io::copy(old, &mut new)?;
    new.sync_data()?;
    fs::rename(draft, path)?;
    _ = fs::remove_dir(folder);
    Ok(())
}

fn stamp_at(file: &File, offset: u64) -> io::Result<Stamp> {
    let mut found = Stamp::default();
    file.read_at(&mut found, offset).map(|_| found)
}

/// Where the line that holds the byte at `offset` begins.
fn line_start(file: &File, mut offset: u64) -> io::Result<u64> {
    let mut block = [0; 4096];
    while offset > 0 {
        let block = &mut block[..offset.min(4096) as usize];
        offset -= block.len() as u64;
        file.read_exact_at(block, offset)?;
        if let Some(at) = memchr::memrchr(b'\n', block) {
            return Ok(offset + at as u64 + 1);
        }
    }
    Ok(0)
}

/// The offset of the first line whose time `is_past`, by bisection.
fn first_line(mut file: &File, length: u64, is_past: impl Fn(Stamp) -> bool) -> io::Result<u64> {
    let (mut low, mut high) = (0, length);
    while low < high {
        let middle = line_start(file, low.midpoint(high))?;
        if is_past(stamp_at(file, middle)?) {
            high = middle;
        } else {
            file.seek(SeekFrom::Start(middle))?;
            low = middle + BufReader::new(file).skip_until(b'\n')?.max(1) as u64;
        }
    }
    Ok(low)
}
