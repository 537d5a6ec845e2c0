//! Takes the layers off some bytes, one by one, until texts are left: compression, archives and encodings.

use std::cell::Cell;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;

use super::Problem;
use super::archive::{self, Member};
use super::content::{Content, HEAD_LENGTH};
use super::export::{Export, Places};
use super::labels::OUTPUT;
use super::mark::Mark;
use super::meter::Meter;
use super::record_times::RecordTimes;
use super::unwrap::{Form, Unwrapped};
use crate::dump::Dump;
use crate::limits::Limit;

/// Data sets and models come as archives too. One that was not named must show a log within so much.
const PATIENT_MEMBERS: usize = 500;
const PATIENT_BYTES: u64 = 256 << 20;

pub struct Text<'a> {
    pub reader: Box<dyn Read + 'a>,
    /// Whether an offset in the text is one in the file.
    pub is_verbatim: bool,
    /// Whether it is a Flight Recorder dump rather than lines.
    pub is_dump: bool,
    pub meter: &'a Meter<'a>,
    /// Known once it has been read to its end.
    pub record_times: Rc<Cell<RecordTimes>>,
    /// If it is a stream of an export.
    pub places: Option<Places>,
}

impl<'a> Text<'a> {
    pub(super) fn new(reader: Box<dyn Read + 'a>, is_verbatim: bool, meter: &'a Meter<'a>) -> Self {
        Self { reader, is_verbatim, is_dump: false, meter, record_times: Rc::default(), places: None }
    }

    /// The dump, and its mark. One that cannot be read to its end is a damaged dump.
    pub fn into_dump(self) -> Result<(Dump, Mark), Problem> {
        let mut bytes = Vec::new();
        _ = self.reader.take(Limit::DumpSize.most() + 1).read_to_end(&mut bytes);
        Ok((Dump::parse(&bytes)?, Mark::exact(&bytes, &bytes, bytes.len() as u64)))
    }
}

/// What a visitor made of a text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seen {
    Log,
    Other,
    /// It wants no more.
    Enough,
}

/// Gets each text with its path within the source, which is empty for the source itself.
pub type Visitor<'v> = dyn FnMut(&Path, Result<Text, Problem>) -> Seen + 'v;

/// What a walk does with an export. The collector follows one that may grow as a single log.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exports {
    Split,
    SplitUnlessGrowing,
    /// One that would be split shows only that it has members, and is not read.
    Peek,
    /// The same for one that may grow too.
    PeekAtAny,
}

/// One pass over a source.
pub struct Walk<'a, 'v> {
    pub meter: &'a Meter<'a>,
    pub visitor: &'a mut Visitor<'v>,
    /// Whether an archive may be given up on.
    pub is_impatient: bool,
    pub exports: Exports,
    pub members: usize,
    pub seen: Seen,
}

impl Walk<'_, '_> {
    /// `file` is where `raw` reads from, if that is a regular file.
    pub fn open(&mut self, raw: Box<dyn Read + '_>, file: Option<&File>, name: &Path, depth: usize) {
        if let Err(problem) = self.peel(raw, file, name, depth) {
            self.visit(name, Err(problem));
        }
    }

    pub fn visit(&mut self, name: &Path, text: Result<Text, Problem>) {
        match (self.visitor)(name, text) {
            Seen::Other => {}
            seen => self.seen = seen,
        }
    }

    /// Returns whether the next one is wanted.
    fn member(
        &mut self,
        Member { name, reader, passed }: Member,
        archive: &Path,
        depth: usize,
    ) -> Result<bool, Problem> {
        self.members += 1;
        Limit::Members.check(self.members)?;
        self.meter.check()?;
        let parts = || name.split(|&byte| byte == b'/').filter(|part| !matches!(*part, b"" | b"." | b".."));
        let is_litter = |part: &[u8]| {
            matches!(part, b".git" | b".ipynb_checkpoints" | b"__MACOSX") || part.starts_with(b"._")
        };
        if parts().next().is_some() && !parts().any(is_litter) && !name.contains(&0) {
            let path = parts().fold(archive.to_owned(), |path, part| path.join(OsStr::from_bytes(part)));
            match reader {
                Ok(reader) => self.open(reader, None, &path, depth),
                Err(problem) => self.visit(&path, Err(problem)),
            }
        }
        if self.is_impatient
            && self.seen == Seen::Other
            && (self.members >= PATIENT_MEMBERS || passed > PATIENT_BYTES)
        {
            return Err(Problem::Barren("an archive with no log near its start".into()));
        }
        Ok(self.seen != Seen::Enough)
    }

    fn peel(
        &mut self,
        raw: Box<dyn Read + '_>,
        file: Option<&File>,
        name: &Path,
        depth: usize,
    ) -> Result<(), Problem> {
        Limit::Nesting.check(depth)?;
        let (head, reader) = peek(raw);
        let (meter, is_verbatim) = (self.meter, depth == 0);
        let content = Content::sniff(&head);
        let export = (content == Content::Text).then(|| Export::sniff(&head)).flatten();
        match export.filter(|it| !it.may_grow || matches!(self.exports, Exports::Split | Exports::PeekAtAny))
        {
            Some(_) if matches!(self.exports, Exports::Peek | Exports::PeekAtAny) => {
                self.visit(&name.join(OUTPUT), Err(Problem::binary()));
                return Ok(());
            }
            Some(export) => return export.walk(reader, name, self),
            None => {}
        }
        let text = match content {
            Content::Encoded(decoder) => {
                let decoded = meter.making(decoder.decode(reader)?, decoder.name());
                return self.peel(Box::new(decoded), None, name, depth + 1);
            }
            Content::Tar => return archive::tar(reader, meter, &mut |it| self.member(it, name, depth + 1)),
            Content::Zip => {
                return archive::zip(reader, file, meter, &mut |it| self.member(it, name, depth + 1));
            }
            Content::Binary => return Err(Problem::binary()),
            Content::Dump => Text { is_dump: true, ..Text::new(reader, is_verbatim, meter) },
            Content::Text => match Form::sniff(&head) {
                form if form.is_plain() => Text::new(reader, is_verbatim, meter),
                form => {
                    let reader = Unwrapped::new(reader, form);
                    Text {
                        record_times: Rc::clone(&reader.record_times),
                        ..Text::new(Box::new(reader), false, meter)
                    }
                }
            },
        };
        self.visit(name, Ok(text));
        Ok(())
    }
}

/// The first bytes, and a reader that yields them again. An error waits until they have been used.
fn peek<'a>(mut reader: Box<dyn Read + 'a>) -> (Vec<u8>, Box<dyn Read + 'a>) {
    let mut head = Vec::with_capacity(HEAD_LENGTH);
    let failure = reader.by_ref().take(HEAD_LENGTH as u64).read_to_end(&mut head).err();
    (head.clone(), Box::new(Cursor::new(head).chain(Failing(failure)).chain(reader)))
}

struct Failing(Option<io::Error>);

impl Read for Failing {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().map_or(Ok(0), Err)
    }
}
