//! Knows ddptrace's own reports, which quote errors and would otherwise be read back as failed jobs.
//!
//! A job's script may print a report and then go on, so a text must also end as that report does.

use std::sync::OnceLock;

use regex::bytes::{Regex, RegexBuilder};

const MESSAGE: &[u8] = b"ddptrace: ";
const ENDING: usize = 4096;

/// How each begins, what follows in its first lines, and how it ends.
const FORMS: [(&str, &str, &str); 8] = [
    ("<!doctype html>", "default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src", ""),
    ("### Job ", r"\A.*: .*\s+\*\*", r"confidence.* Read .*\.\z"),
    ("job ", r"\A.*  \((high|medium|low) confidence", r"\nread {6}.*(\n[a-z ]{9} \S.*)*\z"),
    ("job ", r"\Ajob +verdict +culprit +action", r"\nTo see one in full.*\z"),
    ("{", r#"\A\{\s*"schema_version": \d+,\s*"(jobs|totals|causes|hosts|repeats)": "#, r"\}\z"),
    ("job_id,job_key,attempt,", "", ""),
    ("# HELP ddptrace_", "", ""),
    ("", r"\A\d[\d,]* attempts? of \d[\d,]* jobs?, \d{4}-\d\d-\d\d to ", ""),
];

pub fn is_own_output(head: &[u8], ending: &[u8]) -> bool {
    static PATTERNS: [[OnceLock<Option<Regex>>; 2]; FORMS.len()] =
        [const { [const { OnceLock::new() }; 2] }; FORMS.len()];
    let is_found = |cell: &OnceLock<Option<Regex>>, pattern: &str, text: &[u8]| {
        let compile = || RegexBuilder::new(pattern).unicode(false).build().ok();
        cell.get_or_init(compile).as_ref().is_some_and(|pattern| pattern.is_match(text))
    };
    // Its messages may have gone to the same file.
    let length = |lines: &mut dyn Iterator<Item = &[u8]>| -> usize {
        lines.take_while(|line| line.starts_with(MESSAGE)).map(<[u8]>::len).sum()
    };
    let ending = &ending[ending.len().saturating_sub(ENDING)..];
    let before = length(&mut head.split_inclusive(|&byte| byte == b'\n'));
    let after = length(&mut ending.split_inclusive(|&byte| byte == b'\n').rev());
    let (head, ending) = (&head[before..], ending[..ending.len() - after].trim_ascii_end());
    if before > 0 && head.len() < MESSAGE.len() && !ending.contains(&b'\n') {
        return after > 0;
    }
    FORMS.iter().zip(&PATTERNS).any(|(&(first, start, end), [start_cell, end_cell])| {
        head.starts_with(first.as_bytes())
            && (!first.is_empty() || crate::parse::finder!(" attempt").find(head).is_some())
            && is_found(start_cell, start, head)
            && is_found(end_cell, end, ending)
    })
}
