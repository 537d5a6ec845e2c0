//! The parts of a growing file that its scan keeps as they are, and what of them may be saved.

use serde::{Deserialize, Serialize};

use crate::read::{Fingerprint, Unwrapper};
use crate::secrets::{has_secret, masked};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct RawText {
    pub unwrapper: Unwrapper,
    /// What is to be scanned again with the next bytes.
    #[serde(with = "serde_bytes")]
    pub held: Vec<u8>,
    /// The first and the last bytes of the text, for quoting a file that has since been truncated.
    #[serde(with = "serde_bytes")]
    pub opening: Vec<u8>,
    #[serde(with = "serde_bytes")]
    pub recent: Vec<u8>,
    /// Set once the rest has been masked, and so is good only for quoting.
    pub before_masking: Option<Fingerprint>,
}

impl RawText {
    /// `fingerprint` and `length` are those of the whole text.
    pub fn without_secrets(&self, fingerprint: Fingerprint, length: u64) -> Self {
        let mut copy = self.clone();
        if length > self.recent.len() as u64 {
            // The cut may have parted a secret from its name.
            let half = &mut copy.recent[..self.recent.len() / 2];
            half.iter_mut().take_while(|byte| !b"\r\n".contains(byte)).for_each(|byte| *byte = b' ');
        }
        let unfinished = self.unwrapper.pending();
        if ![&copy.held, &copy.opening, &copy.recent, &unfinished].iter().any(|text| has_secret(text)) {
            return copy;
        }
        Self {
            unwrapper: Unwrapper::default(),
            held: vec![b' '; self.held.len()],
            opening: masked(&copy.opening).into_owned(),
            recent: masked(&copy.recent).into_owned(),
            before_masking: Some(fingerprint),
        }
    }
}
