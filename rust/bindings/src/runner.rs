//! Runs core work on a thread pool while the calling thread, without the GIL, watches for Ctrl-C.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use ddptrace_core::control::Control;
use pyo3::exceptions::{PyException, PyRuntimeError};
use pyo3::prelude::*;

const POLL: Duration = Duration::from_millis(50);

pyo3::create_exception!(ddptrace, Error, PyException, "The work could not be done. The message says why.");

pub fn convert(error: impl ToString) -> PyErr {
    Error::new_err(error.to_string())
}

fn failure(stage: &str) -> PyErr {
    PyRuntimeError::new_err(format!("the core failed while {stage}"))
}

thread_local! {
    /// Makes a thread its own pool, so that its parallel loops run in place.
    static ALONE: Option<rayon::ThreadPool> =
        rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build().ok();
}

#[pyclass(frozen, module = "ddptrace._core")]
pub struct Runner {
    pool: rayon::ThreadPool,
    progress: Option<Py<PyAny>>,
}

#[pymethods]
impl Runner {
    #[new]
    #[pyo3(signature = (*, threads=None, progress=None))]
    fn new(threads: Option<usize>, progress: Option<Py<PyAny>>) -> PyResult<Self> {
        let pool =
            rayon::ThreadPoolBuilder::new().num_threads(threads.unwrap_or(0)).build().map_err(convert)?;
        Ok(Self { pool, progress })
    }
}

impl Runner {
    /// On an interrupt the work is cancelled and not waited for, since it may be blocked on a pipe or a mount.
    pub fn run<T: Send + 'static>(
        &self,
        py: Python,
        stage: &str,
        work: impl FnOnce(&Control) -> ddptrace_core::Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let (control, (sender, receiver)) = (Arc::new(Control::default()), channel());
        let shared = Arc::clone(&control);
        self.pool.spawn(move || drop(sender.send(catch_unwind(AssertUnwindSafe(|| work(&shared))))));
        let receiver = Mutex::new(receiver);
        loop {
            match py.detach(|| receiver.lock().unwrap_or_else(PoisonError::into_inner).recv_timeout(POLL)) {
                Ok(Ok(result)) => return result.map_err(convert),
                Err(RecvTimeoutError::Timeout) => {
                    self.report(py, stage, &control).inspect_err(|_| control.cancel())?
                }
                _ => return Err(failure(stage)),
            }
        }
    }

    /// Work that `is_small` stays on this thread, since handing it over would take longer. A fleet has much of it.
    pub fn run_unless<T: Send + 'static>(
        &self,
        is_small: bool,
        py: Python,
        stage: &str,
        work: impl FnOnce(&Control) -> ddptrace_core::Result<T> + Send + 'static,
    ) -> PyResult<T> {
        if !is_small {
            return self.run(py, stage, work);
        }
        let result =
            py.detach(|| ALONE.with(|_| catch_unwind(AssertUnwindSafe(|| work(&Control::default())))));
        result.map_err(|_| failure(stage))?.map_err(convert)
    }

    fn report(&self, py: Python, stage: &str, control: &Control) -> PyResult<()> {
        py.check_signals()?;
        let (done, total) = control.progress();
        self.progress.as_ref().map_or(Ok(()), |progress| progress.call1(py, (stage, done, total)).map(drop))
    }
}
