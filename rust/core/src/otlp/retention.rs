//! Removes the spool's oldest files, by their age and to make room.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Settings;

/// Room is made before the spool is full, so that no sender has to wait for it.
pub fn wanted(settings: &Settings) -> u64 {
    settings.most_bytes / 10 * 8
}

/// Returns how many bytes are left.
pub fn sweep(root: &Path, settings: &Settings) -> io::Result<u64> {
    let mut files = Vec::new();
    list(root, &mut files)?;
    files.sort_unstable();
    let mut bytes = files.iter().map(|it| it.1).sum();
    for (age, size, path) in files.iter().rev() {
        if *age > settings.keep || (bytes > wanted(settings) && *age > settings.grace) {
            fs::remove_file(path)?;
            bytes -= size;
            // This stops at the first folder that is not empty.
            _ = path.ancestors().skip(1).take_while(|it| *it != root).try_for_each(fs::remove_dir);
        }
    }
    Ok(bytes)
}

/// Only the spool's own files, should it have been given a folder that holds others.
fn list(folder: &Path, files: &mut Vec<(Duration, u64, PathBuf)>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let about = entry.metadata()?;
        if about.is_dir() {
            list(&entry.path(), files)?;
        } else if super::stream::is_piece(&entry.file_name().to_string_lossy()) {
            files.push((about.modified()?.elapsed().unwrap_or_default(), about.len(), entry.path()));
        }
    }
    Ok(())
}
