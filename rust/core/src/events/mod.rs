//! Everything in a log but NCCL's calls: lines that match a signature, and Python tracebacks.

mod anchors;
mod catalogue;
mod fold;
mod literals;
mod observer;
mod phrases;
mod progress;
mod required;
mod tracebacks;

pub use catalogue::{Catalogue, NUL_RUN, Signature};
pub use fold::{Event, Events};
pub use observer::{Line, MEMORY, Observer};
pub use progress::{TAIL, progress_lines};
