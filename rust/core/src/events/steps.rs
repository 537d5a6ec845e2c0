//! Lines that report a training step.

use std::sync::LazyLock;

use memchr::memmem::find;
use regex::bytes::Regex;
use serde::Serialize;

use crate::parse::cursor::Cursor;
use crate::parse::origin;

static REPORT: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r#"(?i-u)(?:\b|\[[0-9;]*m)(?:loss|iter|iteration|step|epoch)['"]?[ :=\[]{1,12}[0-9]|[0-9] ?(?:it/s|s/it)"#)
        .ok()
});
const COUNTERS: [&[u8]; 4] = [b"epoch", b"iteration", b"iter", b"step"];

pub fn is_step(line: &[u8]) -> bool {
    let found = REPORT.as_ref().and_then(|pattern| pattern.find(line));
    // wandb prints the last value of every metric as a job exits, however it ends.
    found
        .is_some_and(|it| !is_instruction(it.as_bytes(), &line[it.end()..]) && find(line, b"wandb").is_none())
}

/// Scripts number what they do, as in `Step 2: unmount`. Such a line measures nothing.
fn is_instruction(start: &[u8], rest: &[u8]) -> bool {
    let mut cursor = Cursor::new(rest);
    cursor.take_while(|byte| byte.is_ascii_digit() || byte == b'/');
    matches!(cursor.rest.trim_ascii_start(), [b':' | b'.' | b')', b' ', first, words @ ..]
        if first.is_ascii_alphabetic() && !words.iter().any(u8::is_ascii_digit))
        && find(&start.to_ascii_lowercase(), b"step").is_some()
}

#[derive(Debug, Serialize)]
pub struct Counters {
    /// The epoch and the step, or whichever of them the line gives.
    values: Vec<u64>,
    /// The words before the last of them, which are the same in every step of one loop.
    form: String,
    /// The number by which the line names its writer.
    writer: Option<u64>,
}

pub fn counters(line: &[u8]) -> Counters {
    let line = line.rsplit(|&byte| byte == b'\r').find(|it| !it.is_empty()).unwrap_or(line);
    let (origin, line) = (origin::unwrap(line).0, line.to_ascii_lowercase());
    let value = |name: &&[u8]| {
        memchr::memmem::find_iter(&line, name).find_map(|at| {
            let mut cursor = Cursor::new(&line[at + name.len()..]);
            cursor.take_while(|byte| b"'\" :=[".contains(&byte));
            let digits = std::str::from_utf8(cursor.take_while(|byte| byte.is_ascii_digit())).ok()?;
            Some((at, digits.parse::<u64>().ok()?))
        })
    };
    let (places, values): (Vec<usize>, _) = COUNTERS.iter().filter_map(value).unzip();
    let words = line[..places.into_iter().max().unwrap_or(0)].iter().filter(|it| it.is_ascii_alphabetic());
    let label = origin.task.or(origin.mpi_rank).or(origin.local_rank).map(u64::from);
    let writer = value(&&b"rank"[..]).map(|it| it.1).or(label);
    Counters { values, form: words.map(|&it| char::from(it)).collect(), writer }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scripts_own_steps_are_not_training() {
        for line in
            ["step 5", "Step 5: loss 0.3", "Epoch 2: saving", "step 5/90 | 0.4 s", "3.1it/s", "step 5 done"]
        {
            assert!(is_step(line.as_bytes()), "{line}");
        }
        for line in ["Step 2: unmount", "Step 12/15 : RUN make", "step 3. copy the data", "wandb: loss 0.3"] {
            assert!(!is_step(line.as_bytes()), "{line}");
        }
    }

    #[test]
    fn the_epoch_comes_before_the_step() {
        assert_eq!(counters(b"Step: 40, time/step 3, Epoch [2/9]").values, [2, 40]);
        assert_eq!(counters(b"iteration   12/ 500").values, [12]);
        assert!(counters(b"loss 0.3").values.is_empty());
    }
}
