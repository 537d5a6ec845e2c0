//! Holds each request from its acknowledgement until its lines are safely in their files.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use xxhash_rust::xxh3::xxh3_64;

use super::batch::Batch;

pub struct Journal {
    folder: PathBuf,
    /// Those before the one that is being written.
    closed: Vec<u64>,
    segment: u64,
    file: Option<File>,
    _lock: File,
}

/// A length, a checksum and the batches.
pub fn frame(batches: &[Batch]) -> Vec<u8> {
    let bytes = rmp_serde::to_vec(batches).unwrap_or_default();
    [&(bytes.len() as u64).to_le_bytes(), &xxh3_64(&bytes).to_le_bytes(), &bytes[..]].concat()
}

/// A frame that a crash cut short was never acknowledged.
fn take_frame(bytes: &mut &[u8]) -> Option<Vec<Batch>> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (digest, rest) = rest.split_first_chunk()?;
    let (frame, rest) = rest.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
    *bytes = rest;
    (xxh3_64(frame) == u64::from_le_bytes(*digest)).then(|| rmp_serde::from_slice(frame).ok())?
}

impl Journal {
    /// Also returns what the last run left in it.
    pub fn open(folder: PathBuf) -> io::Result<(Self, Vec<Batch>)> {
        fs::create_dir_all(&folder)?;
        let lock = File::create(folder.join("lock"))?;
        lock.try_lock().map_err(|_| io::Error::other("another collector is using it"))?;
        let names = fs::read_dir(&folder)?.collect::<io::Result<Vec<_>>>()?;
        let mut closed: Vec<u64> =
            names.iter().filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
        closed.sort_unstable();
        let mut batches = Vec::new();
        for segment in &closed {
            let bytes = fs::read(folder.join(segment.to_string()))?;
            let mut rest = &bytes[..];
            batches.extend(std::iter::from_fn(|| take_frame(&mut rest)).flatten());
        }
        let segment = closed.last().map_or(1, |it| it + 1);
        Ok((Self { folder, closed, segment, file: None, _lock: lock }, batches))
    }

    /// Returns the segment that holds the frame.
    pub fn write(&mut self, frame: &[u8]) -> io::Result<u64> {
        let file = match &mut self.file {
            Some(file) => file,
            empty => {
                let file = File::create(self.folder.join(self.segment.to_string()))?;
                File::open(&self.folder)?.sync_all()?;
                empty.insert(file)
            }
        };
        let written = file.write_all(frame).and_then(|()| file.sync_data());
        // Nothing can be read behind half a frame.
        written.map(|()| self.segment).inspect_err(|_| self.close())
    }

    fn close(&mut self) {
        if self.file.take().is_some() {
            self.closed.push(self.segment);
            self.segment += 1;
        }
    }

    pub fn drop_before(&mut self, needed: Option<u64>) -> io::Result<()> {
        self.close();
        while let Some(&oldest) = self.closed.first().filter(|&&it| needed.is_none_or(|needed| it < needed)) {
            fs::remove_file(self.folder.join(oldest.to_string()))?;
            self.closed.remove(0);
        }
        Ok(())
    }
}
