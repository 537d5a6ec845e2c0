//! Files that are still growing.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ddptrace_core::read::{Content, Source};
use ddptrace_core::{events, scan, sequence};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use pythonize::pythonize;

use crate::runner::Runner;
use crate::{Catalogue, Scan};

#[pyclass(frozen, module = "ddptrace._core")]
pub struct Tail(Arc<Mutex<scan::Tail>>, Arc<events::Catalogue>);

fn lock(tail: &Mutex<scan::Tail>) -> MutexGuard<'_, scan::Tail> {
    tail.lock().unwrap_or_else(PoisonError::into_inner)
}

fn shared(tails: &[Bound<Tail>]) -> Vec<Arc<Mutex<scan::Tail>>> {
    tails.iter().map(|tail| Arc::clone(&tail.get().0)).collect()
}

#[pymethods]
impl Tail {
    #[new]
    fn new(catalogue: &Catalogue) -> Self {
        Self(Arc::default(), Arc::clone(&catalogue.0))
    }

    #[staticmethod]
    fn load(catalogue: &Catalogue, saved: &[u8]) -> Option<Self> {
        Some(Self(Arc::new(scan::Tail::load(saved)?.into()), Arc::clone(&catalogue.0)))
    }

    fn save<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, &py.detach(|| lock(&self.0).save()))
    }

    fn feed(&self, py: Python, data: &[u8]) {
        py.detach(|| lock(&self.0).feed(data, &self.1));
    }

    fn feed_encoded<'py>(&self, py: Python<'py>, path: PathBuf) -> PyResult<Bound<'py, PyAny>> {
        Ok(pythonize(py, &py.detach(|| lock(&self.0).feed_encoded(&Source::file(path), &self.1)))?)
    }

    fn refusal(&self) -> Option<String> {
        lock(&self.0).refusal().map(ToString::to_string)
    }

    fn mark(&self) -> (u64, u64) {
        let mark = lock(&self.0).fingerprint().mark;
        (mark.length, mark.digest)
    }

    fn is_own_output(&self) -> bool {
        lock(&self.0).fingerprint().is_own_output
    }

    fn is_masked(&self) -> bool {
        lock(&self.0).is_masked()
    }

    fn totals<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Ok(pythonize(py, &lock(&self.0).totals(&self.1))?)
    }

    fn steps(&self) -> u64 {
        lock(&self.0).steps
    }

    fn shape(&self) -> [usize; 3] {
        lock(&self.0).shape()
    }

    fn event_kinds(&self) -> BTreeMap<u64, usize> {
        lock(&self.0).event_kinds().into_iter().collect()
    }

    fn wants_trim(&self) -> bool {
        lock(&self.0).wants_trim()
    }

    fn last_line(&self) -> String {
        String::from_utf8_lossy(lock(&self.0).last_line()).into_owned()
    }

    fn excerpt(&self, py: Python, path: Option<PathBuf>, lines: Vec<u64>) -> Vec<(u64, String)> {
        py.detach(|| lock(&self.0).excerpt(path.map(Source::file).as_ref(), &lines))
    }

    #[staticmethod]
    fn scan(py: Python, tails: Vec<Bound<Self>>, catalogue: &Catalogue) -> Scan {
        let (tails, catalogue) = (shared(&tails), &catalogue.0);
        py.detach(|| {
            let guards: Vec<_> = tails.iter().map(|tail| lock(tail)).collect();
            Scan(Arc::new(scan::Scan::of_tails(guards.iter().map(|guard| &**guard), catalogue, true)))
        })
    }

    #[staticmethod]
    #[pyo3(signature = (runner, tails, catalogue, *, starts, continued))]
    fn look<'py>(
        runner: &Bound<'py, Runner>,
        tails: Vec<Bound<Self>>,
        catalogue: &Catalogue,
        starts: Vec<u64>,
        continued: Vec<usize>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (tails, catalogue) = (shared(&tails), Arc::clone(&catalogue.0));
        let look = runner.get().run(runner.py(), "aligning", move |control| {
            let mut guards: Vec<_> = tails.iter().map(|tail| lock(tail)).collect();
            let mut tails: Vec<_> = guards.iter_mut().map(|guard| &mut **guard).collect();
            sequence::look(&mut tails, &starts, &continued, &catalogue, control)
        })?;
        Ok(pythonize(runner.py(), &look)?)
    }
}

#[pyfunction]
pub fn sniff(head: &[u8]) -> &'static str {
    match Content::sniff(head) {
        Content::Text => "text",
        Content::Binary => "binary",
        Content::Encoded(_) | Content::Dump | Content::Tar | Content::Zip => "encoded",
    }
}

#[pyfunction]
pub fn is_archive(py: Python, path: PathBuf, or_growing: bool) -> bool {
    py.detach(|| Source::file(path).is_archive(or_growing))
}
