//! Why a source was not read to its end.

use std::io;

use serde::{Deserialize, Serialize};

use crate::error::describe;
use crate::limits::Limit;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(tag = "kind", content = "cause", rename_all = "snake_case")]
pub enum Problem {
    /// Whatever came before still counts.
    #[error("{0}")]
    Unreadable(String),
    /// The same, but that it is no more than a warning.
    #[error("{0}")]
    Truncated(String),
    /// None of it counts.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Binary(String),
    /// An archive that was not searched to its end.
    #[error("{0}")]
    Barren(String),
}

impl Problem {
    pub fn binary() -> Self {
        Self::Binary("a binary file, not a log in UTF-8 or in UTF-16 with a byte-order mark".into())
    }

    pub fn shrunk() -> Self {
        Self::Truncated("it shrank while it was read; read as far as it went".into())
    }

    /// An error from the reader of some format, which may only be passing on that of a layer below it.
    pub(super) fn in_format(error: io::Error, format: &str) -> Self {
        if error.raw_os_error().is_some() || error.get_ref().is_some_and(|inner| inner.is::<Self>()) {
            error.into()
        } else if error.kind() == io::ErrorKind::UnexpectedEof {
            Self::Truncated(format!("the {format} data ends early; read as far as it goes"))
        } else if ["too much memory", "memory limit"].iter().any(|it| error.to_string().contains(it)) {
            Self::Unreadable(format!("its {format} window is over the limit of 128 MiB; decompress it first"))
        } else {
            Self::Unreadable(format!("corrupt {format} data ({error})"))
        }
    }
}

impl From<Limit> for Problem {
    fn from(limit: Limit) -> Self {
        Self::Refused(limit.to_string())
    }
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self::Unreadable(describe(&error)))
    }
}

impl From<Problem> for io::Error {
    fn from(problem: Problem) -> Self {
        Self::other(problem)
    }
}
