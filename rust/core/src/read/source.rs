//! One input: a file, standard input, or a member of either.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::layers::{Exports, Seen, Text, Visitor, Walk};
use super::meter::Meter;
use super::{MARKED, Mark, Owner, Problem};
use crate::control::Control;

/// The default is standard input.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Source {
    pub path: Option<PathBuf>,
    /// Its path within that archive, or nothing.
    pub member: PathBuf,
    /// Whether it was found in a folder, rather than named.
    pub is_found: bool,
    /// Texts that it may begin with, shortest first, in case it is a pipe.
    pub known: Arc<[Mark]>,
    /// The user who chose its path, if that is another.
    pub owner: Option<Arc<Owner>>,
}

impl Source {
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self { path: Some(path.into()), ..Self::default() }
    }

    /// A path that may lead into an archive, as in `logs.tar/job.err`.
    pub fn at(path: &Path) -> Self {
        let file = path.ancestors().find(|it| it.exists()).filter(|it| it.is_file()).unwrap_or(path);
        Self { member: path.strip_prefix(file).map(Path::to_owned).unwrap_or_default(), ..Self::file(file) }
    }

    /// The size of a regular file. Anything else can be read only once.
    pub fn size(&self) -> Option<u64> {
        let found = match self.owner {
            Some(_) => self.open().and_then(|it| it.metadata()),
            None => self.path.as_ref()?.metadata(),
        };
        found.ok().filter(|found| found.is_file()).map(|found| found.len())
    }

    pub(super) fn open(&self) -> io::Result<File> {
        let path = self.path.as_ref().ok_or(io::ErrorKind::NotSeekable)?;
        self.owner.as_ref().map_or_else(|| File::open(path), |owner| owner.open(path))
    }

    /// Shows `visitor` every text in the file.
    pub fn walk(&self, control: &Control, visitor: &mut Visitor) {
        self.walk_with(Exports::Split, control, visitor);
    }

    fn walk_with(&self, exports: Exports, control: &Control, visitor: &mut Visitor) {
        let (size, whole) = (self.size(), Path::new(""));
        let meter = Meter::new(control, size);
        let mut walk = Walk {
            meter: &meter,
            visitor,
            is_impatient: self.is_found,
            exports,
            members: 0,
            seen: Seen::Other,
        };
        match self.path.as_ref().map(|_| self.open()).transpose() {
            Ok(file) => {
                let raw: Box<dyn Read> = file.as_ref().map_or(Box::new(io::stdin()), |file| Box::new(file));
                walk.open(Box::new(meter.taking(raw)), file.as_ref().filter(|_| size.is_some()), whole, 0);
            }
            Err(error) => walk.visit(whole, Err(error.into())),
        }
    }

    /// Whether it holds files, under whatever compression.
    pub fn is_archive(&self, or_growing: bool) -> bool {
        let mut has_members = false;
        let exports = if or_growing { Exports::PeekAtAny } else { Exports::Peek };
        self.walk_with(exports, &Control::default(), &mut |member, _| {
            has_members = member != Path::new("");
            Seen::Enough
        });
        has_members
    }

    /// Whether it still begins with the marked text.
    pub fn begins_with(&self, mark: Mark) -> bool {
        let (span, control) = (mark.length.min(MARKED as u64), Control::default());
        let read = |mut text: Text| -> io::Result<bool> {
            let (mut head, mut tail) = (Vec::new(), Vec::new());
            text.reader.by_ref().take(span).read_to_end(&mut head)?;
            if text.is_verbatim {
                let mut file = self.open()?;
                file.seek(SeekFrom::Start(mark.length - span))?;
                file.take(span).read_to_end(&mut tail)?;
            } else {
                let mut whole = head.chain(text.reader);
                io::copy(&mut whole.by_ref().take(mark.length - span), &mut io::sink())?;
                whole.take(span).read_to_end(&mut tail)?;
            }
            Ok(tail.len() as u64 == span && Mark::exact(&head, &tail, mark.length) == mark)
        };
        self.size().is_some() && matches!(self.read(&control, read), Ok(Ok(true)))
    }

    /// Its one text. A whole archive has none.
    pub fn read<T>(&self, control: &Control, reader: impl FnOnce(Text) -> T) -> Result<T, Problem> {
        let (mut reader, mut result) = (Some(reader), Err(Problem::binary()));
        let exports = if self.member == Path::new("") { Exports::SplitUnlessGrowing } else { Exports::Split };
        self.walk_with(exports, control, &mut |member, text| {
            if let Some(reader) = reader.take_if(|_| member == self.member) {
                result = text.map(reader);
            }
            if reader.is_none() || self.member == Path::new("") { Seen::Enough } else { Seen::Log }
        });
        result
    }
}
