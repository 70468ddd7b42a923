//! Measures what chunk layouts cost to read and to write, and reports the figures.

pub mod advise;
pub mod answer;
pub mod client;
pub mod driver;
pub mod hardware;
pub mod measure;
pub mod references;
pub mod report;
pub mod request;
pub mod results;
pub mod source_reader;
pub mod storage;
pub mod study;
pub mod subject;
pub mod workload;

/// Locks `mutex`. A panic in its holder ends the run anyway, so poisoning adds nothing.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
