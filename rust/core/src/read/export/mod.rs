//! What a log store exports. An export is read like an archive, with a member for each pod, container or file.
//!
//! Its records are put in order first, and each line remembers where in the export it stood.

mod direction;
mod document;
mod entry;
mod lines;
mod sorter;
mod status;
mod stream;
mod table;

use std::cell::{Cell, RefCell};
use std::io::Read;
use std::path::Path;
use std::rc::Rc;

use super::layers::{Seen, Text, Walk};
use super::{Problem, shipped};
use crate::limits::Limit;
use direction::Direction;
use entry::Entry;
use sorter::Sorter;
use stream::Stream;

/// For each line of a member, the export's line that it came from. The reader takes them as they come.
pub type Places = Rc<RefCell<Vec<u64>>>;
type Sink<'s> = dyn FnMut(Entry) -> Result<(), Problem> + 's;

/// What Loki, Grafana, Elasticsearch and Logs Insights return unless they are asked for more, or at most.
const USUAL_LIMITS: [u64; 4] = [100, 1000, 5000, 10_000];
const LOGCLI_LIMIT: u64 = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    Document,
    Table(u8),
    Records,
    Logcli,
    Grafana,
    Reversed,
}

#[derive(Clone, Copy, Debug)]
pub struct Export {
    format: Format,
    /// Whether it has a record to a line, oldest first, as a file that a shipper is still writing does.
    pub may_grow: bool,
}

impl Export {
    pub fn sniff(head: &[u8]) -> Option<Self> {
        let text = shipped::trimmed(head);
        let format = lines::sniff(text)
            .or_else(|| document::is_json(text).then_some(Format::Document))
            .or_else(|| table::sniff(text))
            .or_else(|| direction::is_reversed(text).then_some(Format::Reversed))?;
        let (mut direction, mut count, mut is_timed, mut is_named) = (Direction::default(), 0, false, false);
        // A head ends in mid-record.
        _ = format.read(head, &mut |entry| {
            direction.note(&entry.labels.path(), &entry);
            count += usize::from(!entry.may_be_own);
            is_timed |= entry.time.is_some();
            is_named |= !entry.may_be_own && entry.labels.names_writer();
            Ok(())
        });
        let is_backwards = direction.is_backwards() == Some(true);
        let is_export = match format {
            Format::Document => is_timed || is_named || count > 2,
            Format::Records => is_named || (is_backwards && count > 0),
            _ => true,
        };
        let is_by_line = matches!(format, Format::Records | Format::Logcli | Format::Grafana);
        is_export.then_some(Self { format, may_grow: is_by_line && !is_backwards })
    }

    /// Shows the walk each stream. One that nothing names stands for the export itself.
    pub(super) fn walk(self, reader: impl Read, name: &Path, walk: &mut Walk) -> Result<(), Problem> {
        let mut sorter = Sorter::new(self.format);
        let mut problem = match self.format.read(reader, &mut |entry| sorter.push(entry)) {
            Err(refusal @ Problem::Refused(_)) => return Err(refusal),
            Err(problem) => Some(problem),
            Ok(is_cut) => self.cut(sorter.logged(), is_cut),
        };
        let (paths, mut rows) = sorter.finish()?;
        walk.members += paths.len();
        Limit::Members.check(walk.members)?;
        for (number, path) in paths.iter().enumerate() {
            let is_named = paths.len() > 1 || path.contains("@pod=") || path.contains("@job=");
            let problem = problem.take_if(|_| number + 1 == paths.len());
            let (places, record_times) = (Places::default(), Rc::new(Cell::default()));
            let outputs = (Rc::clone(&places), Rc::clone(&record_times));
            let stream = Stream::new(&mut rows, number, self.format, problem, outputs);
            let text =
                Text { places: Some(places), record_times, ..Text::new(Box::new(stream), false, walk.meter) };
            // A member's path begins with a label, which shows where the export's own ends.
            walk.visit(
                &if is_named {
                    name.join(if path.starts_with('@') { path.clone() } else { format!("@host=/{path}") })
                } else {
                    name.to_owned()
                },
                Ok(text),
            );
            if walk.seen == Seen::Enough {
                break;
            }
        }
        problem.filter(|_| paths.is_empty()).map_or(Ok(()), Err)
    }

    fn cut(self, count: u64, is_cut: bool) -> Option<Problem> {
        let is_limit = USUAL_LIMITS.contains(&count)
            && self.format != Format::Reversed
            && !(self.format == Format::Records && self.may_grow);
        let is_logcli = count == LOGCLI_LIMIT
            && (self.format == Format::Logcli || (self.format == Format::Records && !self.may_grow));
        let sign = match is_cut {
            true => "says that the store has more records than these",
            false if is_limit || is_logcli => "holds exactly as many records as a usual limit allows",
            false => return None,
        };
        Some(Problem::Truncated(format!(
            "the export {sign} ({count}), so the cause may be missing; raise the limit and export again"
        )))
    }
}

impl Format {
    /// Returns whether the export says that it was cut short.
    fn read(self, reader: impl Read, sink: &mut Sink) -> Result<bool, Problem> {
        match self {
            Self::Document => document::read(reader, sink),
            Self::Table(delimiter) => table::read(reader, delimiter, sink).map(|()| false),
            _ => lines::read(reader, self, sink).map(|()| false),
        }
    }
}

/// Whether a text is JSON that holds no record.
pub fn is_bare_json(head: &[u8]) -> bool {
    let text = shipped::trimmed(head);
    document::is_json(text) && !text.split(|&byte| byte == b'\n').any(|it| shipped::parse(it).is_some())
}
