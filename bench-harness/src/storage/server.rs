//! The simulated network: an HTTP server on the loopback interface that answers as slowly as a model says.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use zarrsmith_converter::{Error, Result};

use super::{StorageModel, Traffic};
use crate::lock;

/// A body is sent in pieces of this size, each at the time when its last byte is due.
const PIECE_BYTES: u64 = 256 << 10;
const LARGEST_HEAD_BYTES: u64 = 16 << 10;
const CAPACITY_TEST_TIME: Duration = Duration::from_millis(100);

/// Serves some files and folders until it is dropped. Each connection has a thread, so requests never queue.
pub struct Server {
    address: SocketAddr,
    site: Arc<Site>,
}

struct Site {
    model: StorageModel,
    roots: Vec<PathBuf>,
    /// Begins every URL. It is random, so that the machine's other users cannot read the data.
    secret: String,
    /// The traffic, and the seconds by which the answers began late.
    tally: Mutex<(Traffic, f64)>,
    connections: Mutex<Vec<Weak<TcpStream>>>,
    stopped: AtomicBool,
}

/// What the server can deliver when it adds no wait.
pub struct Capacity {
    pub requests_per_s: f64,
    pub mb_s: f64,
}

impl Server {
    /// Serves `roots` behind a `model` that has no [`StorageModel::problem`].
    pub fn start(model: &StorageModel, roots: Vec<PathBuf>) -> Result<Self> {
        let (address, listener) = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .and_then(|listener| Ok((listener.local_addr()?, listener)))
            .map_err(Error::io("listen on", Ipv4Addr::LOCALHOST))?;
        let site = Arc::new(Site {
            model: model.clone(),
            roots,
            secret: format!("{:016x}", RandomState::new().hash_one(())),
            tally: Mutex::default(),
            connections: Mutex::default(),
            stopped: AtomicBool::new(false),
        });
        let server = Self { address, site: site.clone() };
        std::thread::spawn(move || site.accept(&listener));
        Ok(server)
    }

    /// The URL of the root with this number.
    pub fn url(&self, root: usize) -> String {
        format!("http://{}/{}/{root}", self.address, self.site.secret)
    }

    pub fn model(&self) -> &StorageModel {
        &self.site.model
    }

    /// The traffic since the last call, and the seconds by which its answers began later than the model says.
    pub fn take(&self) -> (Traffic, f64) {
        std::mem::take(&mut lock(&self.site.tally))
    }

    /// Measures a server without waits, over as many connections as `model` has.
    pub fn capacity(model: &StorageModel) -> Result<Capacity> {
        let mut file = tempfile::NamedTempFile::new().map_err(Error::io("write", "a temporary file"))?;
        let large = vec![0; 4 << 20];
        file.write_all(&large).map_err(Error::io("write", file.path().display()))?;
        let unhindered = StorageModel { first_byte_ms: 0.0, connection_mb_s: 1e9, ..model.clone() };
        let server = Self::start(&unhindered, vec![file.path().into()])?;
        let rate = |bytes: u64| {
            let started = Instant::now();
            std::thread::scope(|scope| {
                let fetch = || server.fetch_until(bytes, started + CAPACITY_TEST_TIME);
                let threads: Vec<_> = (0..model.concurrency).map(|_| scope.spawn(fetch)).collect();
                threads.into_iter().try_for_each(|it| it.join().unwrap_or(Ok(())))
            })
            .map_err(Error::io("read", server.address))?;
            Ok::<_, Error>(server.take().0.gets.requests as f64 / started.elapsed().as_secs_f64())
        };
        Ok(Capacity { requests_per_s: rate(1)?, mb_s: rate(large.len() as u64)? * large.len() as f64 / 1e6 })
    }

    /// Asks for the first root's first `bytes` again and again.
    fn fetch_until(&self, bytes: u64, end: Instant) -> io::Result<()> {
        let stream = TcpStream::connect(self.address)?;
        let request = format!("GET /{}/0 HTTP/1.1\r\nRange: bytes=0-{}\r\n\r\n", self.site.secret, bytes - 1);
        let mut input = BufReader::with_capacity(PIECE_BYTES as usize, &stream);
        loop {
            (&stream).write_all(request.as_bytes())?;
            read_head(&mut input)?;
            io::copy(&mut input.by_ref().take(bytes), &mut io::sink())?;
            if Instant::now() >= end {
                return Ok(());
            }
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.site.stopped.store(true, Ordering::SeqCst);
        // A connection wakes the thread that accepts them.
        let _ = TcpStream::connect(self.address);
        for connection in lock(&self.site.connections).iter().filter_map(Weak::upgrade) {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }
}

impl Site {
    fn accept(self: Arc<Self>, listener: &TcpListener) {
        let incoming = listener.incoming().take_while(|_| !self.stopped.load(Ordering::SeqCst));
        for stream in incoming.flatten().map(Arc::new) {
            let mut connections = lock(&self.connections);
            connections.retain(|it| it.strong_count() > 0);
            connections.push(Arc::downgrade(&stream));
            let site = self.clone();
            // Any failure closes the connection, which the client then reports.
            let _ = std::thread::Builder::new().spawn(move || site.serve(&stream));
        }
    }

    fn serve(&self, stream: &TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        let mut input = BufReader::new(stream);
        loop {
            let head = read_head(&mut input)?;
            let (arrived, mut headers) = (Instant::now(), [httparse::EMPTY_HEADER; 32]);
            let mut request = httparse::Request::new(&mut headers);
            request.parse(&head).map_err(io::Error::other)?;
            self.respond(&request, arrived, stream)?;
        }
    }

    /// The file that a request's target names, if it lies within a root.
    fn locate(&self, target: &str) -> Option<PathBuf> {
        let below = target.strip_prefix('/')?.strip_prefix(&self.secret)?.strip_prefix('/')?;
        let below = percent_encoding::percent_decode_str(below).decode_utf8().ok()?;
        let (root, key) = below.split_once('/').unwrap_or((&below, ""));
        let (root, key) = (self.roots.get(root.parse::<usize>().ok()?)?, Path::new(key));
        key.components().try_fold(root.clone(), |path, part| match part {
            Component::Normal(name) => Some(path.join(name)),
            _ => None,
        })
    }

    fn respond(&self, request: &httparse::Request, arrived: Instant, mut out: &TcpStream) -> io::Result<()> {
        let found = match request.path.and_then(|it| self.locate(it)).filter(|path| path.is_file()) {
            Some(path) => Some(File::open(path).and_then(|file| Ok((file.metadata()?.len(), file)))?),
            None => None,
        };
        let range = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("range"));
        let range = range.and_then(|it| std::str::from_utf8(it.value).ok()?.strip_prefix("bytes="));
        let (status, part) = match (&found, range) {
            (None, _) => ("404 Not Found".into(), 0..0),
            (Some((size, _)), None) => ("200 OK".into(), 0..*size),
            (Some((size, _)), Some(range)) => match part_of(range, *size) {
                Some(it) => (
                    format!("206 Partial Content\r\nContent-Range: bytes {}-{}/{size}", it.start, it.end - 1),
                    it,
                ),
                None => (format!("416 Range Not Satisfiable\r\nContent-Range: bytes */{size}"), 0..0),
            },
        };
        let length = part.end - part.start;
        let mut buffer = format!("HTTP/1.1 {status}\r\nContent-Length: {length}\r\n\r\n").into_bytes();
        let (length, mut sent) = (if request.method == Some("HEAD") { 0 } else { length }, 0);
        loop {
            let piece = PIECE_BYTES.min(length - sent);
            if let Some(mut file) = found.as_ref().map(|(_, file)| file) {
                buffer.reserve(piece as usize);
                file.seek(SeekFrom::Start(part.start + sent))?;
                if file.take(piece).read_to_end(&mut buffer)? < piece as usize {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
            }
            let due = arrived + Duration::from_secs_f64(self.model.request_seconds((sent + piece) as f64));
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            if sent == 0 {
                let (traffic, late_seconds) = &mut *lock(&self.tally);
                // A shard's index is at its end.
                let is_index = range.is_some_and(|it| it.starts_with('-'));
                let flow = if is_index { &mut traffic.indexes } else { &mut traffic.gets };
                (flow.requests, flow.bytes) = (flow.requests + 1, flow.bytes + length);
                *late_seconds += due.elapsed().as_secs_f64();
            }
            out.write_all(&buffer)?;
            buffer.clear();
            sent += piece;
            if sent == length {
                return Ok(());
            }
        }
    }
}

/// The lines of a request or a response, up to the empty one.
fn read_head(input: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let (mut head, mut input) = (Vec::new(), input.take(LARGEST_HEAD_BYTES));
    while !head.ends_with(b"\r\n\r\n") {
        if input.read_until(b'\n', &mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(head)
}

/// The bytes of an object of `size` that an HTTP range such as `0-99`, `100-` or `-16` asks for, unless there are none.
fn part_of(range: &str, size: u64) -> Option<Range<u64>> {
    let part = match range.trim().split_once('-')? {
        ("", count) => size.saturating_sub(count.parse().ok()?)..size,
        (first, "") => first.parse().ok()?..size,
        (first, last) => first.parse().ok()?..size.min(last.parse::<u64>().ok()?.saturating_add(1)),
    };
    Some(part).filter(|part| !part.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_cut_to_the_object() {
        let parts = ["2-4", "7-", "-3", "-99", "8-99", "10-", "4-2", "x"].map(|range| part_of(range, 10));
        assert_eq!(parts, [Some(2..5), Some(7..10), Some(7..10), Some(0..10), Some(8..10), None, None, None]);
    }

    #[test]
    fn only_what_lies_below_a_root_is_served() {
        let server = Server::start(&StorageModel::default(), vec!["store".into()]).unwrap();
        let locate = |key: &str| server.site.locate(&format!("/{}/{key}", server.site.secret));
        assert_eq!(locate("0/sea%20level/c/0"), Some("store/sea level/c/0".into()));
        assert_eq!(["0/../x", "0/%2e%2e/x", "0//x", "1/x"].map(locate), [None, None, None, None]);
        assert_eq!(server.site.locate("/guess/0/x"), None);
    }
}
