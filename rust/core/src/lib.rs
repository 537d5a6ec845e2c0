//! The part of ddptrace that touches every byte.
//!
//! Data flows one way: [`read`] yields whole lines, [`parse`] understands one line, [`scan`] folds a file's
//! lines into compact [`blocks`], [`steps`] and [`events`], [`sequence`] joins and compares the ranks,
//! [`timing`] finds the slow ones, and [`table`] writes Parquet. [`otlp`] turns logs that are sent into files.

pub mod blocks;
pub mod control;
pub mod dump;
pub mod durations;
pub mod error;
pub mod events;
pub mod limits;
pub mod otlp;
pub mod parse;
pub mod place;
pub mod read;
pub mod scan;
pub mod secrets;
pub mod sequence;
pub mod simulate;
pub mod steps;
pub mod table;
pub mod timing;

pub use error::{Error, Result};
