//! Lines that report a training step.

use std::sync::LazyLock;

use memchr::memmem::find;
use regex::bytes::Regex;

use crate::parse::cursor::Cursor;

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

/// The epoch and the step, or whichever of them the line gives.
pub fn counters(line: &[u8]) -> Vec<u64> {
    let line =
        line.rsplit(|&byte| byte == b'\r').find(|it| !it.is_empty()).unwrap_or(line).to_ascii_lowercase();
    let value = |name: &&[u8]| {
        memchr::memmem::find_iter(&line, name).find_map(|at| {
            let mut cursor = Cursor::new(&line[at + name.len()..]);
            cursor.take_while(|byte| b"'\" :=[".contains(&byte));
            std::str::from_utf8(cursor.take_while(|byte| byte.is_ascii_digit())).ok()?.parse().ok()
        })
    };
    COUNTERS.iter().filter_map(value).collect()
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
        assert_eq!(counters(b"Step: 40, time/step 3, Epoch [2/9]"), [2, 40]);
        assert_eq!(counters(b"iteration   12/ 500"), [12]);
        assert!(counters(b"loss 0.3").is_empty());
    }
}
