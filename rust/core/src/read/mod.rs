//! From paths to runs of whole lines. Files are read, never mapped: a mapped file that shrinks kills the process.

mod archive;
mod chunks;
mod content;
mod excerpt;
mod export;
mod fingerprint;
mod labels;
mod layers;
mod lines;
mod mark;
mod meter;
mod own_output;
mod owner;
mod piped;
mod problem;
mod recent;
mod record_times;
mod records;
mod shipped;
mod source;
mod unwrap;

pub use chunks::{Chunk, plan};
pub use content::Content;
pub use excerpt::{LineIndex, excerpt, pick, stretch};
pub use fingerprint::{Fingerprint, TAIL};
pub use labels::Labels;
pub use layers::{Seen, Text};
pub use lines::{LINE_LIMIT, Lines};
pub use mark::{MARKED, Mark};
pub use owner::Owner;
pub use piped::{PipeWatch, Piped};
pub use problem::Problem;
pub use record_times::RecordTimes;
pub use shipped::{SEAM, SHARED_TEXTS, TEXTS};
pub use source::Source;
pub use unwrap::Unwrapper;
