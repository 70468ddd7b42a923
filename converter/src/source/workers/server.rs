//! The worker's side: it answers requests on its standard input, which is a socket, until that closes.

use std::io::{self, BufReader, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use super::protocol::{ArrayAddress, Failure, FileAddress, Reply, Request, receive, send};
use crate::layout::Region;
use crate::source::classic::NetCdfReader;
use crate::source::hdf5::{self, DatasetReader, Elements, OpenFile};
use crate::source::index::Format;
use crate::source::{Reach, watchdog};

/// Set for a process that is to be a worker.
pub(super) const WORKER_VARIABLE: &str = "ZARRSMITH_WORKER";
/// Indexing that takes longer than this has left enough freed memory to be worth giving back.
const QUICK_INDEXING: Duration = Duration::from_millis(20);
/// Likewise for reading with a cache, or of chunks or strings, larger than this.
const SMALL_READ_BYTES: u64 = 1 << 20;

/// The loader calls this before `main`, which makes every program that links this crate its own worker: the
/// command, the tests, and the programs of others.
#[used]
#[allow(unsafe_code)]
// SAFETY: these sections hold functions that take no arguments, and the C library is ready when they are called.
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
static SERVE_IF_ASKED: extern "C" fn() = {
    extern "C" fn serve_if_asked() {
        if std::env::var_os(WORKER_VARIABLE).is_some() {
            serve_as_worker();
        }
    }
    serve_if_asked
};

/// Turns this process into a worker. Only the command given to [`set_worker_command`](super::set_worker_command)
/// calls it.
pub fn serve_as_worker() -> ! {
    watchdog::exit(match serve() {
        Err(error) if error.kind() == io::ErrorKind::OutOfMemory => watchdog::OUT_OF_MEMORY,
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => 1,
        _ => 0,
    })
}

fn serve() -> io::Result<()> {
    watchdog::start()?;
    // Without this, `top` would show the name of the link that started us: "exe".
    let _ = std::fs::OpenOptions::new()
        .write(true)
        .open("/proc/self/comm")
        .and_then(|mut name| name.write_all(b"zarrsmith-hdf5"));
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (mut input, mut out) = (BufReader::new(&socket), BufWriter::new(&socket));
    let mut server = Server::default();
    loop {
        let request = receive(&mut input)?;
        watchdog::note_progress();
        if let Some(reply) = server.answer(request, &mut out)?.transpose() {
            send(&mut out, &reply.unwrap_or_else(Reply::Failed))?;
            out.flush()?;
        }
    }
}

#[derive(Default)]
struct Server {
    /// The file that was read last, with the number of its opening.
    file: Option<(u64, OpenFile)>,
    /// An array is opened when it is first used. Opening may ask for bytes of a remote file, and until then the
    /// parent's next request would be taken for them.
    unopened: Option<ArrayAddress>,
    array: Option<Result<OpenArray, Failure>>,
    holds_much_memory: bool,
}

enum OpenArray {
    Classic(NetCdfReader),
    Hdf5(DatasetReader),
}

/// The last reply to a request, if it has one.
type Answer = Result<Option<Reply>, Failure>;

impl Server {
    /// Fails only if the parent cannot be reached.
    fn answer(&mut self, request: Request, out: &mut impl Write) -> io::Result<Answer> {
        Ok(match request {
            Request::Index { file, reach, memory_bytes } => {
                self.file = None;
                self.close();
                index(&file, reach, memory_bytes, out)?
            }
            Request::Open(address) => {
                // HDF5 shares a dataset that is open twice, with the cache and the type that it has already.
                self.array = None;
                self.holds_much_memory |= address.cache_bytes > SMALL_READ_BYTES;
                self.unopened = Some(*address);
                Ok(None)
            }
            Request::Read(region) => self.read(&region, out)?,
            Request::ListChunks => match self.array() {
                Ok(OpenArray::Hdf5(dataset)) => dataset.chunks().map(|it| Some(Reply::Chunks(it))),
                Ok(OpenArray::Classic(_)) => Err("it has no chunks".to_owned().into()),
                Err(failure) => Err(failure),
            },
            Request::Close => {
                self.close();
                Ok(None)
            }
        })
    }

    fn open(&mut self, address: ArrayAddress) -> Result<OpenArray, Failure> {
        let kept = self.file.take().filter(|(opening, _)| *opening == address.opening);
        let Format::Hdf5(flavour) = address.format else {
            return NetCdfReader::open(address).map(OpenArray::Classic);
        };
        let (_, file) = self.file.insert(match kept {
            Some(kept) => kept,
            None => (address.opening, OpenFile::open(hdf5::path_of(&address.file))?),
        });
        DatasetReader::open(file, address, flavour).map(OpenArray::Hdf5)
    }

    fn array(&mut self) -> Result<&mut OpenArray, Failure> {
        if let Some(address) = self.unopened.take() {
            self.array = Some(self.open(address));
        }
        let array = self.array.as_mut().ok_or_else(|| "it is not open".to_owned())?;
        array.as_mut().map_err(|failure| failure.clone())
    }

    fn close(&mut self) {
        (self.unopened, self.array) = (None, None);
        if std::mem::take(&mut self.holds_much_memory) {
            // The file's cache may hold long strings.
            self.file = None;
            release_memory();
        }
    }

    fn read(&mut self, region: &Region, out: &mut impl Write) -> io::Result<Answer> {
        let (mut sent, mut largest_piece) = (Ok(()), 0);
        let mut send_piece = |piece: &Region, elements: Elements<'_>| {
            watchdog::note_progress();
            if sent.is_ok() {
                // Nothing may stay in the buffer, as a request for bytes of a remote file would overtake it.
                sent = write_piece(out, piece, elements)
                    .map(|bytes| largest_piece = largest_piece.max(bytes))
                    .and_then(|()| out.flush());
            }
        };
        let read = self.array().and_then(|array| match array {
            OpenArray::Classic(variable) => {
                variable.read(region, |piece, bytes| send_piece(piece, Elements::Fixed(bytes)))
            }
            OpenArray::Hdf5(dataset) => dataset.read(region, send_piece),
        });
        self.holds_much_memory |= largest_piece > SMALL_READ_BYTES;
        sent.map(|()| read.map(|()| Some(Reply::Done)))
    }
}

/// Gives the size of the elements.
fn write_piece(out: &mut impl Write, piece: &Region, elements: Elements<'_>) -> io::Result<u64> {
    send(&mut *out, &Reply::Piece(piece.clone()))?;
    match elements {
        Elements::Fixed(bytes) => out.write_all(bytes).map(|()| bytes.len() as u64),
        Elements::Strings(mut strings) => strings.try_fold(0, |total, text| {
            out.write_all(&u32::try_from(text.len()).map_err(io::Error::other)?.to_le_bytes())?;
            out.write_all(text).map(|()| total + text.len() as u64)
        }),
    }
}

fn index(file: &FileAddress, reach: Reach, memory_bytes: u64, out: &mut impl Write) -> io::Result<Answer> {
    let started = Instant::now();
    // If the parent is gone, the last reply finds that out.
    let mut tell = |size| drop(send(&mut *out, &Reply::Estimate(size)).and_then(|()| out.flush()));
    let packed = watchdog::with_memory_limit(memory_bytes, || {
        hdf5::index(hdf5::path_of(file), reach, &mut tell).map(|index| watchdog::exempt(|| index.pack()))
    })?;
    watchdog::exit_if_out_of_memory();
    if started.elapsed() > QUICK_INDEXING {
        release_memory();
    }
    Ok(match packed {
        Ok(packed) => Ok(Some(Reply::Index(packed?))),
        Err(failure) => Err(failure),
    })
}

fn release_memory() {
    hdf5::release_free_lists();
    watchdog::trim_memory();
}
