//! A Parquet column of numbers that rise by small steps, delta-encoded by the library.

use std::sync::Arc;

use parquet::basic::Encoding;
use parquet::column::writer::{ColumnCloseResult, ColumnWriterImpl};
use parquet::data_type::Int64Type;
use parquet::errors::Result;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::{ROW_GROUP, compression};

pub type Sink = TrackedWrite<Vec<u8>>;

/// It encodes values as they come. A whole row group of them would not stay in the processor's cache.
pub struct Deltas<'a> {
    writer: ColumnWriterImpl<'a, Int64Type>,
    values: Vec<i64>,
    /// 1 for a value and 0 for a null.
    levels: Vec<i16>,
}

impl<'a> Deltas<'a> {
    pub fn new(column: ColumnDescPtr, sink: &'a mut Sink) -> Self {
        let properties = WriterProperties::builder()
            .set_compression(compression())
            .set_dictionary_enabled(false)
            .set_encoding(Encoding::DELTA_BINARY_PACKED)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_data_page_row_count_limit(ROW_GROUP)
            .set_write_batch_size(ROW_GROUP / 16);
        let pages = Box::new(SerializedPageWriter::new(sink));
        let writer = ColumnWriterImpl::new(column, Arc::new(properties.build()), pages);
        Self { writer, values: Vec::new(), levels: Vec::new() }
    }

    /// A value that is too large for the column becomes null.
    pub fn extend(&mut self, values: impl Iterator<Item = Option<u64>>) -> Result<()> {
        self.values.clear();
        self.values.extend(values.map(|it| it.map_or(-1, u64::cast_signed)));
        self.levels.clear();
        self.levels.extend(self.values.iter().map(|&it| i16::from(it >= 0)));
        if self.levels.contains(&0) {
            self.values.retain(|&it| it >= 0);
        }
        self.writer.write_batch(&self.values, Some(&self.levels), None).map(drop)
    }

    pub fn close(self) -> Result<ColumnCloseResult> {
        self.writer.close()
    }
}
