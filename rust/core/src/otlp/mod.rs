//! Logs that arrive over OTLP. Each stream becomes a file of CRI records in the spool, which the collector follows
//! like any other log.
//!
//! A request is written to a journal before it is acknowledged. Its batches then wait a moment for any that were
//! overtaken, and are merged into their files by time.

mod batch;
mod journal;
mod request;
mod retention;
mod stream;

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use serde::Serialize;

pub use request::{Encoding, MOST_BYTES, Rejection};

use crate::error::describe;
use batch::Batch;
use journal::Journal;
use stream::Stream;

const MOST_WAITING_BYTES: usize = 128 << 20;
/// How often the files are synced, so that the journal can be dropped.
const SYNC: Duration = Duration::from_secs(5);
const SWEEP: Duration = Duration::from_secs(60);
/// A stream that has been silent so long no longer counts against the limit.
const IDLE: Duration = Duration::from_secs(3600);

pub struct Settings {
    /// The attribute that names a record's job, if the site has one.
    pub job_attribute: Option<String>,
    pub most_bytes: u64,
    pub most_streams: usize,
    pub keep: Duration,
    /// A file that changed within this time is never removed to make room.
    pub grace: Duration,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Counts {
    pub received: u64,
    /// Lines that had come before.
    pub repeated: u64,
    /// Lines that came after later ones had been written.
    pub late: u64,
    pub bytes: u64,
    pub streams: usize,
}

struct Waiting {
    batch: Batch,
    since: Instant,
    segment: u64,
}

struct Inbox {
    journal: Journal,
    waiting: Vec<Waiting>,
    waiting_bytes: usize,
    heard: HashMap<String, Instant>,
    counts: Counts,
}

#[derive(Default)]
struct Files {
    streams: HashMap<String, Stream>,
    unsynced: HashSet<PathBuf>,
    synced_at: Option<Instant>,
    swept_at: Option<Instant>,
}

pub struct Spool {
    root: PathBuf,
    settings: Settings,
    inbox: Mutex<Inbox>,
    files: Mutex<Files>,
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Spool {
    /// Whatever was acknowledged before a crash is in the files when this returns, unless the disk is full.
    pub fn open(root: PathBuf, settings: Settings) -> io::Result<Self> {
        // Logs hold secrets.
        DirBuilder::new().recursive(true).mode(0o700).create(&root)?;
        let (journal, batches) = Journal::open(root.join(".journal"))?;
        let waiting_bytes = batches.iter().map(|it| it.lines.len()).sum();
        let waiting =
            batches.into_iter().map(|batch| Waiting { batch, since: Instant::now(), segment: 0 }).collect();
        let inbox =
            Inbox { journal, waiting, waiting_bytes, heard: HashMap::default(), counts: Counts::default() };
        let spool = Self { root, settings, inbox: inbox.into(), files: Mutex::default() };
        // The next flush reports a failure.
        _ = spool.flush(Duration::ZERO);
        Ok(spool)
    }

    /// Returns once the request is on disk.
    pub fn receive(&self, body: &[u8], encoding: Encoding) -> Result<(), Rejection> {
        let request = request::decode(body, encoding)?;
        let (batches, records) = batch::of_request(&request, self.settings.job_attribute.as_deref());
        drop(request);
        let (frame, bytes) =
            (journal::frame(&batches), batches.iter().map(|it| it.lines.len()).sum::<usize>());
        let (mut inbox, since) = (lock(&self.inbox), Instant::now());
        let fresh = batches.iter().filter(|it| !inbox.heard.contains_key(&it.path)).count();
        if inbox.heard.len() + fresh > self.settings.most_streams {
            return Err(Rejection::TooManyStreams(self.settings.most_streams));
        }
        if inbox.waiting_bytes > MOST_WAITING_BYTES {
            return Err(Rejection::Busy("logs are arriving faster than they can be written".into()));
        }
        if inbox.counts.bytes + (inbox.waiting_bytes + bytes) as u64 > self.settings.most_bytes {
            return Err(Rejection::Busy("the spool is full".into()));
        }
        let failure = |error| Rejection::Busy(format!("cannot write to the spool: {}", describe(&error)));
        let segment = inbox.journal.write(&frame).map_err(failure)?;
        inbox.counts.received += records;
        inbox.waiting_bytes += bytes;
        for batch in batches {
            inbox.heard.insert(batch.path.clone(), since);
            inbox.waiting.push(Waiting { batch, since, segment });
        }
        Ok(())
    }

    /// Writes the batches that have waited for `hold`, and those that belong before them.
    pub fn flush(&self, hold: Duration) -> io::Result<()> {
        let (mut files, mut failure) = (lock(&self.files), Ok(()));
        for (path, due) in self.take_due(hold) {
            let Files { streams, unsynced, .. } = &mut *files;
            let stream = streams.entry(path).or_insert_with_key(|path| Stream::new(self.root.join(path)));
            let mut due = due.into_iter();
            for waiting in due.by_ref() {
                let added = stream.add(&waiting.batch, unsynced);
                let mut inbox = lock(&self.inbox);
                match added {
                    Ok(added) => {
                        inbox.waiting_bytes -= waiting.batch.lines.len();
                        inbox.counts.repeated += added.repeated;
                        inbox.counts.late += added.late;
                        inbox.counts.bytes += added.bytes;
                    }
                    Err(error) => {
                        failure = Err(error);
                        inbox.waiting.push(waiting);
                        break;
                    }
                }
            }
            lock(&self.inbox).waiting.extend(due);
        }
        failure.and(self.sweep(&mut files)).and(self.sync(&mut files, hold.is_zero()))
    }

    fn take_due(&self, hold: Duration) -> BTreeMap<String, Vec<Waiting>> {
        let (mut inbox, mut due) = (lock(&self.inbox), BTreeMap::<_, Vec<_>>::new());
        let mut ends = HashMap::default();
        for Waiting { batch, .. } in inbox.waiting.iter().filter(|it| it.since.elapsed() >= hold) {
            let end = ends.entry(batch.path.clone()).or_insert(batch.end());
            *end = batch.end().max(*end);
        }
        let is_due = |it: &mut Waiting| ends.get(&it.batch.path).is_some_and(|end| it.batch.start() <= *end);
        for waiting in inbox.waiting.extract_if(.., is_due) {
            due.entry(waiting.batch.path.clone()).or_default().push(waiting);
        }
        due.values_mut().for_each(|own| own.sort_by_key(|it| (it.batch.start(), it.batch.end())));
        due
    }

    /// A crash before the journal is dropped only has its batches sent again.
    fn sync(&self, files: &mut Files, is_urgent: bool) -> io::Result<()> {
        if !is_urgent && files.synced_at.is_some_and(|it| it.elapsed() < SYNC) {
            return Ok(());
        }
        files.synced_at = Some(Instant::now());
        for path in files.unsynced.iter().filter(|it| it.starts_with(&self.root)) {
            match File::open(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                file => file?.sync_all()?,
            }
        }
        files.unsynced.clear();
        let mut inbox = lock(&self.inbox);
        let needed = inbox.waiting.iter().map(|it| it.segment).min();
        inbox.journal.drop_before(needed)
    }

    fn sweep(&self, files: &mut Files) -> io::Result<()> {
        let is_tight = self.counts().bytes > retention::wanted(&self.settings);
        if files.swept_at.is_some_and(|it| it.elapsed() < if is_tight { SYNC } else { SWEEP }) {
            return Ok(());
        }
        files.swept_at = Some(Instant::now());
        let bytes = retention::sweep(&self.root, &self.settings)?;
        let mut inbox = lock(&self.inbox);
        inbox.counts.bytes = bytes;
        inbox.heard.retain(|_, it| it.elapsed() < IDLE);
        files.streams.retain(|path, _| inbox.heard.contains_key(path));
        Ok(())
    }

    pub fn counts(&self) -> Counts {
        let inbox = lock(&self.inbox);
        Counts { streams: inbox.heard.len(), ..inbox.counts }
    }
}
