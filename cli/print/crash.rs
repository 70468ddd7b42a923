//! A damaged file can crash HDF5 or a decoder. That too ends in a message that names the file.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io::{Cursor, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use zarrsmith_converter::error::Place;

static AS_JSON: AtomicBool = AtomicBool::new(false);

/// From now on, a crash is an error with status 1. What was written by then is an unfinished store.
pub fn report_crashes(json: bool) {
    AS_JSON.store(json, Ordering::Relaxed);
    for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGABRT] {
        // SAFETY: all zeros is a valid `sigaction`, and the handler neither allocates nor locks.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = report as *const () as usize;
            // The second stack, which Rust gives every thread, survives an overflow of the first.
            action.sa_flags = libc::SA_ONSTACK;
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}

extern "C" fn report(signal: c_int) {
    Place::with_last_entered(|file| {
        let mut room = [0; 2300];
        let mut line = Cursor::new(&mut room[..]);
        let _ = match file {
            // Rust aborts when it gets no memory, and has said so by now.
            Some(file) if signal == libc::SIGABRT => write!(
                line,
                "{file}: reading it ended in a crash (signal {signal}). If memory ran out, pass a smaller --memory. Otherwise get a fresh copy, or report this."
            ),
            Some(file) => write!(
                line,
                "{file}: reading it ended in a crash (signal {signal}). It looks damaged: get a fresh copy. If other programs read it, report this."
            ),
            None => write!(line, "the program crashed (signal {signal}). Report this, with the command."),
        };
        let length = line.position() as usize;
        let message = str::from_utf8(&room[..length]).unwrap_or_default();
        let _ = writeln!(Descriptor(libc::STDERR_FILENO), "error: {message}");
        if AS_JSON.load(Ordering::Relaxed) {
            let mut out = Descriptor(libc::STDOUT_FILENO);
            let _ = serde_json::to_writer(&mut out, &Failure { error: message });
            let _ = writeln!(out);
        }
    });
    // SAFETY: ends the process without running anything else.
    unsafe { libc::_exit(1) }
}

#[derive(serde::Serialize)]
struct Failure<'a> {
    error: &'a str,
}

/// The standard library's streams take locks, which the crashed thread may hold.
struct Descriptor(c_int);

impl Write for Descriptor {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        // SAFETY: the buffer comes with its true length.
        let written = unsafe { libc::write(self.0, bytes.as_ptr().cast(), bytes.len()) };
        written.try_into().map_err(|_| std::io::Error::last_os_error())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
