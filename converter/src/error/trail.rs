//! The file that each thread read last. A crash inside a C library returns no error, so whoever reports it
//! has only this to go by.

use std::cell::RefCell;
use std::io::Write;

use super::Place;

const ROOM: usize = 2048;

thread_local! {
    /// Plain bytes, which a signal handler can read without allocating.
    static LAST: RefCell<([u8; ROOM], usize)> = const { RefCell::new(([0; ROOM], 0)) };
}

impl Place {
    /// Notes that this thread is about to hand this file's bytes to a C library.
    pub fn enter(&self) {
        LAST.with_borrow_mut(|(bytes, length)| {
            *length = (&mut bytes[..]).write(self.file.as_bytes()).unwrap_or(0)
        });
    }

    /// Calls `show` with the file that this thread entered last. It is safe in a signal handler.
    pub fn with_last_entered(show: impl FnOnce(Option<&str>)) {
        LAST.with(|last| {
            let last = last.try_borrow().ok();
            let text = last.as_ref().and_then(|last| last.0[..last.1].utf8_chunks().next());
            show(text.map(|text| text.valid()));
        });
    }
}
