//! Writes the `collectives` table, a row per record, in bounded memory.
//!
//! Rows are grouped by member and track rather than in log order. Most columns are then long runs, and
//! `line`, `position` and `op_count` are small steps.

mod deltas;
mod dictionary;
mod rows;
mod steps;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, ZstdLevel};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use rayon::prelude::*;
use serde::Deserialize;

use crate::control::Control;
use crate::error::describe;
use crate::scan::Scan;
use crate::sequence::Alignment;
use crate::{Error, Result};
use rows::Part;
pub use steps::write_steps;

const ROW_GROUP: usize = 1 << 18;
/// zstd's.
const LEVEL: i32 = 1;

/// A column of one row group.
type Encoded = (Bytes, ColumnCloseResult);

fn compression() -> Compression {
    Compression::ZSTD(ZstdLevel::try_new(LEVEL).unwrap_or_default())
}

/// What only the caller knows about one attempt.
#[derive(Debug, Deserialize)]
pub struct Labels {
    pub job_id: String,
    pub job_key: String,
    pub attempt: i32,
    /// By member.
    pub ranks: Vec<Option<i32>>,
    /// By member.
    pub communicators: Vec<Option<String>>,
    /// What turns the times of its calls into UTC, in microseconds.
    pub time_offset: Option<i64>,
}

/// `files` names the scan's sources. `metadata` goes into the file's footer.
pub fn write_collectives(
    path: &Path,
    scan: &Scan,
    attempts: &[(&Alignment, &Labels)],
    files: &BTreeMap<usize, String>,
    metadata: Vec<(String, String)>,
    control: &Control,
) -> Result<()> {
    let mut groups: Vec<Vec<Part>> = Vec::new();
    let mut room = 0;
    for part in attempts.iter().flat_map(|(alignment, labels)| Part::all(alignment, labels, ROW_GROUP / 4)) {
        if part.len() > room {
            groups.push(Vec::new());
            room = ROW_GROUP;
        }
        room = room.saturating_sub(part.len());
        control.expect(part.len() as u64);
        let last = groups.len() - 1;
        groups[last].push(part);
    }
    let write = || -> parquet::errors::Result<()> {
        let metadata = metadata.into_iter().map(|(key, value)| KeyValue::new(key, value)).collect();
        let properties = WriterProperties::builder().set_key_value_metadata(Some(metadata)).build();
        let schema = Arc::new(parse_message_type(rows::SCHEMA)?);
        let mut writer = SerializedFileWriter::new(File::create(path)?, schema, Arc::new(properties))?;
        let schema = writer.schema_descr().clone();
        let encode = |parts: &Vec<Part>| {
            control.check().map_err(|error| ParquetError::External(error.into()))?;
            control.advance(parts.iter().map(|it| it.len() as u64).sum());
            rows::encode(parts, scan, files, &schema)
        };
        // An encoded group is small, so many can wait for their turn.
        for wave in groups.chunks(8 * rayon::current_num_threads()) {
            for columns in
                wave.par_iter().with_max_len(1).map(encode).collect::<parquet::errors::Result<Vec<_>>>()?
            {
                let mut group = writer.next_row_group()?;
                columns.into_iter().try_for_each(|(bytes, closed)| group.append_column(&bytes, closed))?;
                group.close()?;
            }
        }
        writer.close().map(drop)
    };
    let written = write();
    control.check()?;
    scan.spill.check()?;
    written.map_err(|error| write_error(path, &error))
}

fn write_error(path: &Path, error: &ParquetError) -> Error {
    let system = std::error::Error::source(error).and_then(|source| source.downcast_ref());
    Error::Write { path: path.to_owned(), cause: system.map_or_else(|| error.to_string(), describe) }
}
