//! `ddptrace._core`: converts arguments, results and errors. `_core.pyi` documents it.

mod runner;
mod spool;
mod tail;

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::{IntoRawFd, RawFd};
use std::path::PathBuf;
use std::sync::Arc;

use ddptrace_core::parse::time::{FURTHEST, Time};
use ddptrace_core::place::Place;
use ddptrace_core::read::{Labels, Mark, Owner, Source};
use ddptrace_core::steps::{Selection, Training};
use ddptrace_core::{events, scan, sequence, simulate as simulator, table};
use pyo3::prelude::*;
use pythonize::{depythonize, pythonize};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use runner::{Runner, convert};

/// A user and its groups.
type Credentials = (u32, Vec<u32>);

fn owner((user, groups): Credentials) -> Arc<Owner> {
    Arc::new(Owner { user, groups })
}

#[pyclass(frozen, module = "ddptrace._core")]
struct Catalogue(Arc<events::Catalogue>);

#[pymethods]
impl Catalogue {
    #[new]
    fn new(py: Python, files: Vec<(String, String)>) -> PyResult<Self> {
        Ok(Self(Arc::new(py.detach(|| events::Catalogue::parse(&files)).map_err(convert)?)))
    }

    fn formats(&self) -> usize {
        self.0.formats.len()
    }

    fn signatures<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Ok(pythonize(py, &self.0.signatures)?)
    }

    fn matching(&self, line: &str) -> Vec<usize> {
        self.0.matching(line.as_bytes())
    }
}

#[pyclass(frozen, module = "ddptrace._core")]
struct Scan(Arc<scan::Scan>);

#[pymethods]
impl Scan {
    #[new]
    #[pyo3(signature = (runner, files, catalogue, *, arrange, known, chunk_size=None, is_plain=false))]
    #[expect(clippy::too_many_arguments, reason = "Python names them")]
    fn new(
        py: Python,
        runner: &Runner,
        files: Vec<(Option<PathBuf>, bool, Option<Credentials>)>,
        catalogue: &Catalogue,
        arrange: Bound<PyAny>,
        known: BTreeSet<(u64, u64)>,
        chunk_size: Option<u64>,
        is_plain: bool,
    ) -> PyResult<Self> {
        let known: Arc<[Mark]> = known.into_iter().map(|(length, digest)| Mark { length, digest }).collect();
        let sources = files
            .into_iter()
            .map(|(path, named, credentials)| Source {
                owner: credentials.map(owner),
                path,
                is_found: !named,
                known: Arc::clone(&known),
                ..Source::default()
            })
            .collect();
        let catalogue = Arc::clone(&catalogue.0);
        let mut scan = runner.run(py, "reading", move |control| {
            scan::Scan::read(sources, &catalogue, scan::Manner { chunk_size, is_plain }, control)
        })?;
        let texts: Vec<_> = scan.sources.iter().map(|it| (it.file, it.source.member.as_os_str())).collect();
        let order: Vec<usize> = arrange.call1((texts,))?.extract()?;
        scan.arrange(&order);
        Ok(Self(Arc::new(scan)))
    }

    fn sources<'py>(
        &self,
        parts: &Bound<PyAny>,
        typed: &Bound<'py, PyAny>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let parts: Vec<scan::Part> = depythonize(parts)?;
        let own = |(number, source): (usize, &scan::SourceScan)| {
            typed.call1((number, pythonize(typed.py(), &source.view(&parts, &self.0.spill))?))
        };
        self.0.sources.iter().enumerate().map(own).collect()
    }

    fn events<'py>(
        &self,
        py: Python<'py>,
        source: usize,
        numbers: Vec<usize>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let own = &self.0.sources[source];
        Ok(pythonize(py, &numbers.into_iter().filter_map(|it| own.event(it)).collect::<Vec<_>>())?)
    }

    #[pyo3(signature = (runner, places, *, at_hand))]
    fn excerpts(
        &self,
        py: Python,
        runner: &Runner,
        places: Vec<(usize, u64)>,
        at_hand: bool,
    ) -> PyResult<Vec<Option<String>>> {
        let places: Vec<Place> = places.into_iter().map(|(source, line)| Place::new(source, line)).collect();
        let scan = Arc::clone(&self.0);
        let is_small = scan.is_small(places.iter().map(|it| it.source()));
        runner.run_unless(is_small, py, "quoting", move |_| Ok(scan.excerpts(&places, at_hand)))
    }

    fn count_steps(&self, source: usize, after: u64, until: u64) -> usize {
        self.0.sources[source].series.count_steps(Selection { after, until }, &self.0.spill)
    }

    fn work(&self, source: usize, after: u64, until: u64, most: usize) -> usize {
        self.0.sources[source].series.work(Selection { after, until }, most, &self.0.spill)
    }

    fn training<'py>(&self, py: Python<'py>, stretches: Vec<scan::Stretch>) -> PyResult<Bound<'py, PyAny>> {
        Ok(pythonize(py, &py.detach(move || Training::of(&self.0.log(&stretches))))?)
    }

    fn write_steps(
        &self,
        runner: &Bound<Runner>,
        path: PathBuf,
        runs: Vec<Vec<scan::Stretch>>,
    ) -> PyResult<()> {
        let scan = Arc::clone(&self.0);
        runner
            .get()
            .run(runner.py(), "storing", move |control| table::write_steps(&path, &scan, &runs, control))
    }

    #[pyo3(signature = (source, lines, *, only_steps, most, from_end))]
    fn rows<'py>(
        &self,
        py: Python<'py>,
        source: usize,
        lines: (u64, u64),
        only_steps: bool,
        most: usize,
        from_end: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let lines = Selection { after: lines.0, until: lines.1 };
        Ok(pythonize(py, &self.0.sources[source].rows(lines, only_steps, most, from_end, &self.0.spill))?)
    }

    fn time_at<'py>(&self, py: Python<'py>, source: usize, line: u64) -> PyResult<Bound<'py, PyAny>> {
        Ok(pythonize(py, &self.0.sources[source].time_at(line, &self.0.spill))?)
    }

    fn exported_line(&self, source: usize, line: u64) -> Option<u64> {
        self.0.sources[source].exported_line(line, &self.0.spill)
    }

    fn align(
        &self,
        py: Python,
        runner: &Runner,
        processes: Vec<sequence::ProcessId>,
        continued: Vec<usize>,
    ) -> PyResult<Alignment> {
        let scan = Arc::clone(&self.0);
        let is_small = scan.is_small(processes.iter().map(|it| it.0));
        let alignment = runner.run_unless(is_small, py, "aligning", move |control| {
            sequence::Alignment::new(&scan, &processes, &continued, control)
        })?;
        Ok(Alignment { alignment: Arc::new(alignment), scan: Arc::clone(&self.0), is_small })
    }

    #[pyo3(signature = (runner, path, attempts, *, files, metadata))]
    fn write_collectives(
        &self,
        runner: &Bound<Runner>,
        path: PathBuf,
        attempts: Vec<(Bound<Alignment>, Bound<PyAny>)>,
        files: Vec<(usize, String)>,
        metadata: Vec<(String, String)>,
    ) -> PyResult<()> {
        let own = |(alignment, labels): &(Bound<Alignment>, Bound<PyAny>)| {
            Ok((Arc::clone(&alignment.get().alignment), depythonize(labels)?))
        };
        let attempts: Vec<(Arc<sequence::Alignment>, table::Labels)> =
            attempts.iter().map(own).collect::<PyResult<_>>()?;
        let scan = Arc::clone(&self.0);
        runner.get().run(runner.py(), "storing", move |control| {
            let attempts: Vec<_> =
                attempts.iter().map(|(alignment, labels)| (&**alignment, labels)).collect();
            table::write_collectives(&path, &scan, &attempts, &files.into_iter().collect(), metadata, control)
        })
    }
}

#[pyclass(frozen, module = "ddptrace._core")]
struct Alignment {
    alignment: Arc<sequence::Alignment>,
    scan: Arc<scan::Scan>,
    is_small: bool,
}

#[pymethods]
impl Alignment {
    fn summary<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Ok(pythonize(py, &self.alignment.summary(&self.scan))?)
    }

    fn timing<'py>(
        &self,
        py: Python<'py>,
        runner: &Runner,
        sources: Vec<usize>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (alignment, scan) = (Arc::clone(&self.alignment), Arc::clone(&self.scan));
        let is_small = self.is_small && scan.is_small(sources.iter().copied());
        let timing = move |_: &_| Ok(ddptrace_core::timing::Timing::new(&alignment, &scan, &sources));
        Ok(pythonize(py, &runner.run_unless(is_small, py, "aligning", timing)?)?)
    }

    fn timed_call(&self) -> Option<(usize, u64)> {
        self.alignment.timed_call().map(|place| (place.source(), place.line()))
    }

    fn counts_after(&self, seen: BTreeMap<usize, u64>) -> Vec<(usize, usize)> {
        self.alignment.counts_after(&self.scan, &seen)
    }

    fn call<'py>(&self, py: Python<'py>, member: usize, index: usize) -> PyResult<Bound<'py, PyAny>> {
        Ok(pythonize(py, &self.alignment.call(&self.scan, member, index))?)
    }
}

#[pyfunction]
fn exchange(one: PathBuf, other: PathBuf) -> bool {
    renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE).is_ok()
}

#[pyfunction]
fn labels_of<'py>(py: Python<'py>, path: &str) -> PyResult<Bound<'py, PyAny>> {
    Ok(pythonize(py, &Labels::of_path(path))?)
}

#[pyfunction]
fn masked(text: &str) -> String {
    ddptrace_core::secrets::masked_string(text)
}

#[pyfunction]
fn time_of<'py>(py: Python<'py>, line: &str) -> PyResult<Bound<'py, PyAny>> {
    Ok(pythonize(py, &Time::find(line.as_bytes(), FURTHEST))?)
}

#[pyfunction]
#[pyo3(signature = (path, length, digest, credentials=None))]
fn holds(py: Python, path: PathBuf, length: u64, digest: u64, credentials: Option<Credentials>) -> bool {
    py.detach(|| {
        Source { owner: credentials.map(owner), ..Source::at(&path) }.begins_with(Mark { length, digest })
    })
}

#[pyfunction]
fn open_as(py: Python, path: PathBuf, credentials: Credentials) -> std::io::Result<RawFd> {
    py.detach(|| owner(credentials).open(&path)).map(IntoRawFd::into_raw_fd)
}

#[pyfunction]
fn simulate<'py>(
    runner: &Runner,
    folder: PathBuf,
    options: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, options) = (options.py(), depythonize::<simulator::Options>(options).map_err(convert)?);
    let truth = runner.run(py, "writing", move |control| simulator::simulate(&folder, &options, control))?;
    Ok(pythonize(py, &truth)?)
}

#[pymodule]
mod _core {
    #[pymodule_export]
    #[expect(non_upper_case_globals, reason = "Python's name for it")]
    const __version__: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_export]
    use super::runner::{Error, Runner};
    #[pymodule_export]
    use super::spool::Spool;
    #[pymodule_export]
    use super::tail::{Tail, is_archive, sniff};
    #[pymodule_export]
    use super::{Alignment, Catalogue, Scan, exchange, holds, labels_of, masked, open_as, simulate, time_of};
}
