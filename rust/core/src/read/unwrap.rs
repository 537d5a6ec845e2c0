//! Makes plain lines of a text that has none: one with carriage returns for line ends, or a shipper's records.
//! Neither changes a line's number.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::BTreeSet;
use std::io::{self, Read};
use std::rc::Rc;

use memchr::{memchr_iter, memchr2_iter, memmem, memrchr};
use serde::{Deserialize, Serialize};

use super::content::HEAD_LENGTH;
use super::export::Export;
use super::lines::LINE_LIMIT;
use super::record_times::RecordTimes;
use super::records::Records;
use super::{Problem, shipped};

const READ_SIZE: u64 = 128 << 10;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Form {
    has_returns: bool,
    records: Option<Records>,
}

impl Form {
    pub fn sniff(head: &[u8]) -> Self {
        let head = &head[..head.len().min(HEAD_LENGTH)];
        let has_returns = has_returns(head);
        let ends = memchr2_iter(b'\n', if has_returns { b'\r' } else { b'\n' }, head).chain([head.len()]);
        let mut start = 0;
        let lines: Vec<&[u8]> = ends.map(|end| &head[std::mem::replace(&mut start, end + 1)..end]).collect();
        Self { has_returns, records: Records::sniff(&lines) }
    }

    pub fn is_plain(&self) -> bool {
        !self.has_returns && !self.is_by_line()
    }

    fn is_by_line(&self) -> bool {
        self.records.is_some()
    }
}

fn unwrapped(records: &mut Records, text: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(text.len());
    let mut start = 0;
    for end in memchr_iter(b'\n', text) {
        records.push(&text[std::mem::replace(&mut start, end + 1)..end], &mut out);
        out.push(b'\n');
    }
    if start < text.len() {
        records.push(&text[start..], &mut out);
    }
    out
}

/// Whether carriage returns end its lines. A progress bar has them too, but says the same again with other numbers.
fn has_returns(head: &[u8]) -> bool {
    let newlines = memchr_iter(b'\n', head.trim_ascii_end()).count();
    if memchr_iter(b'\r', head).count() <= 2 * newlines {
        return false;
    }
    let has =
        |piece: &[u8], words: &[&str]| words.iter().any(|it| memmem::find(piece, it.as_bytes()).is_some());
    // Beside newlines, as when a script has put a banner before it, it takes more to show.
    let least_wordings = if newlines == 0 { 2 } else { 10 };
    head.split_inclusive(|&byte| byte == b'\n').any(|line| {
        let pieces = line
            .split_inclusive(|&byte| byte == b'\r')
            .filter(|piece| piece.ends_with(b"\r") || head.len() < HEAD_LENGTH)
            .filter(|it| !has(it, &["%", "/s", "s/", "ETA"]) || has(it, &["File \"", "rror", "NCCL"]));
        let (mut wordings, mut nccl_lines) = (BTreeSet::from([Vec::new()]), 0);
        for piece in pieces {
            wordings.insert(piece.iter().copied().filter(u8::is_ascii_alphabetic).collect());
            nccl_lines += usize::from(has(piece, &[" NCCL "]));
        }
        wordings.len() > least_wordings || nccl_lines > 1
    })
}

/// For a text that arrives in parts.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Unwrapper {
    /// Unknown until enough has come.
    form: Option<Form>,
    unfinished: Vec<u8>,
}

impl Unwrapper {
    /// The text that these bytes add. No more may ever come, so only half a line is held back.
    pub fn push<'a>(&mut self, bytes: &'a [u8]) -> Result<Cow<'a, [u8]>, Problem> {
        let mut text = self.push_part(bytes)?;
        if let Some(Form { records, .. }) = &self.form {
            let is_whole = |line: &[u8]| line.ends_with(b"}") && shipped::parse(line).is_some();
            if records.is_some() && is_whole(&self.unfinished) {
                text.to_mut().extend(self.take(self.unfinished.len()));
            }
        }
        Ok(text)
    }

    fn push_part<'a>(&mut self, bytes: &'a [u8]) -> Result<Cow<'a, [u8]>, Problem> {
        if self.form.as_ref().is_some_and(Form::is_plain) {
            return Ok(bytes.into());
        }
        self.unfinished.extend_from_slice(bytes);
        let form = match &self.form {
            Some(form) => form,
            None if shipped::may_be_cut(&self.unfinished) => return Ok(Cow::default()),
            None if Export::sniff(&self.unfinished[..self.unfinished.len().min(HEAD_LENGTH)])
                .is_some_and(|it| !it.may_grow) =>
            {
                return Err(Problem::Refused("an export, which is read only once it is whole".into()));
            }
            None => self.form.insert(Form::sniff(&self.unfinished)),
        };
        if form.has_returns {
            self.unfinished.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        }
        let (length, line_end) =
            (self.unfinished.len(), memrchr(b'\n', &self.unfinished).map_or(0, |at| at + 1));
        let is_whole = !form.is_by_line() || length - line_end >= LINE_LIMIT;
        Ok(self.take(if is_whole { length } else { line_end }).into())
    }

    pub fn record_times(&self) -> Option<&RecordTimes> {
        Some(&self.form.as_ref()?.records.as_ref()?.times)
    }

    /// The text that it is holding back.
    pub fn pending(&self) -> Vec<u8> {
        self.clone().finish()
    }

    /// The text that only the end of the file completes.
    pub fn finish(&mut self) -> Vec<u8> {
        let mut out = self.take(self.unfinished.len());
        if let Some(Form { records: Some(records), .. }) = &mut self.form {
            records.flush(&mut out);
        }
        out
    }

    fn take(&mut self, length: usize) -> Vec<u8> {
        let rest = self.unfinished.split_off(length);
        let text = std::mem::replace(&mut self.unfinished, rest);
        self.form
            .as_mut()
            .and_then(|form| form.records.as_mut())
            .map(|it| unwrapped(it, &text))
            .unwrap_or(text)
    }
}

pub struct Unwrapped<R> {
    reader: R,
    unwrapper: Unwrapper,
    ready: io::Cursor<Vec<u8>>,
    /// How the bytes ended, once they have.
    end: Option<io::Result<usize>>,
    /// Filled in at the end.
    pub record_times: Rc<Cell<RecordTimes>>,
}

impl<R> Unwrapped<R> {
    pub fn new(reader: R, form: Form) -> Self {
        let unwrapper = Unwrapper { form: Some(form), ..Unwrapper::default() };
        Self { reader, unwrapper, ready: io::Cursor::default(), end: None, record_times: Rc::default() }
    }
}

impl<R: Read> Read for Unwrapped<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.ready.read(buffer)?;
            match &mut self.end {
                _ if length > 0 => return Ok(length),
                Some(end) => return std::mem::replace(end, Ok(0)),
                None => {}
            }
            let mut bytes = Vec::with_capacity(READ_SIZE as usize);
            let outcome = self.reader.by_ref().take(READ_SIZE).read_to_end(&mut bytes);
            let mut text = self.unwrapper.push_part(&bytes)?.into_owned();
            if !matches!(outcome, Ok(1..)) {
                text.extend(self.unwrapper.finish());
                self.record_times.set(self.unwrapper.record_times().cloned().unwrap_or_default());
                self.end = Some(outcome);
            }
            self.ready = io::Cursor::new(text);
        }
    }
}
