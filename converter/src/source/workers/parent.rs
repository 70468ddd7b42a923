//! A worker's reads of a remote file. It asks its parent for the bytes, and so holds no credentials and no connection.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use super::protocol::{Reply, send};

/// The remote file that the parent's current request is about.
pub struct ParentFile(UnixStream);

impl ParentFile {
    pub fn open() -> io::Result<Self> {
        Ok(Self(io::stdin().as_fd().try_clone_to_owned()?.into()))
    }

    /// Fills `buffer` from `offset` on. The file's own addresses count from `base`. If the parent cannot fetch the
    /// bytes, it ends this process.
    pub fn read(&self, buffer: &mut [u8], offset: u64, base: u64) -> io::Result<()> {
        send(&self.0, &Reply::Fetch { offset, length: buffer.len() as u64, base })?;
        (&self.0).read_exact(buffer)
    }
}
