//! Everything in a log but NCCL's calls: lines that match a signature, Python tracebacks, and how the log ends.

mod anchors;
mod catalogue;
mod ending;
mod fold;
mod literals;
mod observer;
mod phrases;
mod required;
mod shapes;
mod steps;
mod tracebacks;

pub use catalogue::{Catalogue, NUL_RUN, Signature};
pub use ending::{Ending, TAIL};
pub use fold::{Event, Events};
pub use observer::{Line, MEMORY, Observer};
pub use steps::is_step;
