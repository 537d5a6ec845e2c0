//! One stream of an export, as the text that its program printed.

use std::cell::Cell;
use std::io::{self, Read};
use std::rc::Rc;

use super::sorter::{Row, Rows};
use super::{Format, Places};
use crate::read::{LINE_LIMIT, Problem, RecordTimes};

const BATCH: usize = 64 << 10;

pub struct Stream<'a> {
    rows: &'a mut Rows,
    number: usize,
    format: Format,
    /// Given once its text has been read.
    problem: Option<Problem>,
    outputs: (Places, Rc<Cell<RecordTimes>>),
    times: RecordTimes,
    /// The pieces of stdout and of stderr that await their ends.
    waiting: [Option<Row>; 2],
    was_frame: bool,
    ready: io::Cursor<Vec<u8>>,
    has_ended: bool,
}

impl<'a> Stream<'a> {
    pub fn new(
        rows: &'a mut Rows,
        number: usize,
        format: Format,
        problem: Option<Problem>,
        outputs: (Places, Rc<Cell<RecordTimes>>),
    ) -> Self {
        let (times, waiting, ready) = Default::default();
        Self {
            rows,
            number,
            format,
            problem,
            outputs,
            times,
            waiting,
            was_frame: false,
            ready,
            has_ended: false,
        }
    }

    fn fill(&mut self) -> io::Result<()> {
        let mut out = Vec::new();
        while out.len() < BATCH {
            let Some(mut row) = self.rows.next_of(self.number)? else {
                std::mem::take(&mut self.waiting).iter().flatten().for_each(|it| self.write(it, &mut out));
                self.outputs.1.set(std::mem::take(&mut self.times));
                self.has_ended = true;
                break;
            };
            let waiting = &mut self.waiting[usize::from(row.is_stderr)];
            if let Some(mut start) = waiting.take() {
                start.text.append(&mut row.text);
                (row.text, row.line) = (start.text, start.line);
            }
            if row.is_partial && row.text.len() < LINE_LIMIT {
                *waiting = Some(row);
            } else {
                self.write(&row, &mut out);
            }
        }
        self.ready = io::Cursor::new(out);
        Ok(())
    }

    fn write(&mut self, row: &Row, out: &mut Vec<u8>) {
        // JSON keeps a record on one line, however many it holds.
        let step = u64::from(!matches!(self.format, Format::Document | Format::Records));
        for (index, line) in
            (0..).zip(row.text.strip_suffix(b"\n").unwrap_or(&row.text).split(|&it| it == b'\n'))
        {
            if self.format == Format::Logcli && index == 0 {
                out.extend_from_slice(self.indent(line));
            }
            out.extend_from_slice(line);
            out.push(b'\n');
            self.times.push(row.time);
            self.outputs.0.borrow_mut().push(row.line + index * step);
        }
    }

    /// logcli trims each line, and a traceback is told by its indents.
    fn indent(&mut self, line: &[u8]) -> &'static [u8] {
        let was_frame = std::mem::replace(&mut self.was_frame, line.starts_with(b"File \""));
        let name = line.split(|&it| it == b':').next().unwrap_or_default();
        let is_exception = name.iter().all(|it| it.is_ascii_alphanumeric() || b"._".contains(it))
            && name.iter().any(u8::is_ascii_uppercase);
        let is_underline = !line.is_empty() && line.iter().all(|it| b"^~".contains(it));
        match () {
            () if self.was_frame => b"  ",
            () if is_underline || (was_frame && !is_exception) => b"    ",
            () => b"",
        }
    }
}

impl Read for Stream<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.ready.read(buffer)? {
                0 if self.has_ended => return self.problem.take().map_or(Ok(0), |it| Err(it.into())),
                0 => self.fill()?,
                length => return Ok(length),
            }
        }
    }
}
