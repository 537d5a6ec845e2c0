//! The spool of logs that arrive over OTLP.

use std::path::PathBuf;
use std::time::Duration;

use ddptrace_core::otlp;
use pyo3::prelude::*;
use pythonize::pythonize;

#[pyclass(frozen, module = "ddptrace._core")]
pub struct Spool(otlp::Spool);

#[pymethods]
impl Spool {
    #[classattr]
    const MOST_BYTES: usize = otlp::MOST_BYTES;

    #[new]
    #[pyo3(signature = (root, *, job_attribute, most_bytes, most_streams, keep, grace))]
    fn new(
        py: Python,
        root: PathBuf,
        job_attribute: Option<String>,
        most_bytes: u64,
        most_streams: usize,
        keep: Duration,
        grace: Duration,
    ) -> std::io::Result<Self> {
        let settings = otlp::Settings { job_attribute, most_bytes, most_streams, keep, grace };
        py.detach(|| otlp::Spool::open(root, settings)).map(Self)
    }

    #[pyo3(signature = (body, *, is_json, is_gzip))]
    fn receive(&self, py: Python, body: &[u8], is_json: bool, is_gzip: bool) -> Option<(u16, String)> {
        let rejection = py.detach(|| self.0.receive(body, otlp::Encoding { is_json, is_gzip })).err()?;
        Some((rejection.status(), rejection.to_string()))
    }

    fn flush(&self, py: Python, hold: Duration) -> std::io::Result<()> {
        py.detach(|| self.0.flush(hold))
    }

    fn counts<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        Ok(pythonize(py, &py.detach(|| self.0.counts()))?)
    }
}
