//! Local copies of remote files, kept while there is room so that a series fetches each file once.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use bytesize::ByteSize;
use tempfile::TempDir;

use crate::lock;
use crate::source::Stamp;
use crate::store::{RemoteStore, Store};
use crate::{Error, Result, machine};

const FOLDER_PREFIX: &str = "zarrsmith-downloads-";
/// Passes through scratch files need the rest.
const DEFAULT_SHARE_OF_FREE_SPACE: u64 = 2;

/// A copy, which is removed when dropped.
pub struct Download {
    pub path: PathBuf,
    pub stamp: Stamp,
    /// It holds nothing else, so that no link in the file finds another copy.
    _own_folder: TempDir,
    _folder: Arc<Folder>,
}

/// Locked for as long as its process lives, so that a later one can tell what a killed one left.
struct Folder {
    path: TempDir,
    _lock: File,
}

#[derive(Default)]
struct State {
    folder: Option<Arc<Folder>>,
    /// By URL, each with the time of its last use.
    kept: HashMap<String, (u64, Arc<Download>)>,
    clock: u64,
    bytes: u64,
}

pub struct Downloads {
    parent: PathBuf,
    room: Option<u64>,
    state: Mutex<State>,
}

impl Folder {
    fn new(parent: &Path) -> std::io::Result<Self> {
        fs::create_dir_all(parent)?;
        let entries = fs::read_dir(parent)?.flatten();
        for entry in entries.filter(|it| it.file_name().to_string_lossy().starts_with(FOLDER_PREFIX)) {
            // An empty one may be just about to be locked.
            let is_used = fs::read_dir(entry.path()).is_ok_and(|mut it| it.next().is_some());
            if is_used && File::open(entry.path()).is_ok_and(|it| it.try_lock().is_ok()) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        // The data may be private, and the temporary folder is not.
        let private = Permissions::from_mode(0o700);
        let path = tempfile::Builder::new().prefix(FOLDER_PREFIX).permissions(private).tempdir_in(parent)?;
        let lock = File::open(&path)?;
        // Where the file system has no locks, nobody else gets one either.
        let _ = lock.lock();
        Ok(Self { path, _lock: lock })
    }
}

impl Downloads {
    /// Copies go in a folder inside `parent`. Those that are not in use are kept within `room` bytes.
    pub fn new(parent: PathBuf, room: Option<u64>) -> Self {
        Self { parent, room, state: Mutex::default() }
    }

    /// A copy of the object at `url`, which is `store`'s own; none if there is no such object.
    pub fn get(
        &self,
        url: &str,
        store: &RemoteStore,
        cancelled: &AtomicBool,
    ) -> Result<Option<Arc<Download>>> {
        let failed = || Error::io("download to", self.parent.display());
        let folder = {
            let State { folder, kept, clock, .. } = &mut *lock(&self.state);
            *clock += 1;
            if let Some((used, download)) = kept.get_mut(url) {
                *used = *clock;
                return Ok(Some(download.clone()));
            }
            let made = folder.take().map_or_else(|| Folder::new(&self.parent).map(Arc::new), Ok);
            folder.insert(made.map_err(failed())?).clone()
        };
        let own_folder = TempDir::new_in(&folder.path).map_err(failed())?;
        let path = own_folder.path().join("copy");
        let file = File::create_new(&path).map_err(failed())?;
        let Some((bytes, version)) =
            store.download(&file, cancelled, |bytes| self.make_room(bytes, store))?
        else {
            return Ok(None);
        };
        // The location has no query, so otherwise nothing would tell `get?f=a.nc` from `get?f=b.nc`.
        let hash = || Ok(blake3::Hasher::new().update_reader(&file)?.finalize().to_string());
        let version = version.map_or_else(hash, Ok).map_err(failed())?;
        let stamp = Stamp::of_object(Arc::new(store.clone()), bytes, version);
        let download = Arc::new(Download { path, stamp, _own_folder: own_folder, _folder: folder });
        let state = &mut *lock(&self.state);
        state.bytes += bytes;
        if let Some((_, twin)) = state.kept.insert(url.into(), (state.clock, download.clone())) {
            state.bytes -= twin.stamp.bytes;
        }
        Ok(Some(download))
    }

    /// Removes copies that nobody uses, those used longest ago first, until `wanted` more bytes fit.
    fn make_room(&self, wanted: u64, store: &RemoteStore) -> Result<()> {
        let State { kept, bytes, .. } = &mut *lock(&self.state);
        let available = machine::free_space(&self.parent).saturating_add(*bytes);
        let room = self.room.unwrap_or(available / DEFAULT_SHARE_OF_FREE_SPACE).min(available);
        while bytes.saturating_add(wanted) > room {
            let idle = kept.iter().filter(|(_, (_, it))| Arc::strong_count(it) == 1);
            let oldest = idle.min_by_key(|(_, (used, _))| *used).map(|(url, _)| url.clone());
            let Some((_, removed)) = oldest.and_then(|url| kept.remove(&url)) else { break };
            *bytes -= removed.stamp.bytes;
        }
        if wanted <= available - *bytes {
            return Ok(());
        }
        let (wanted, free, folder) = (ByteSize(wanted), ByteSize(available - *bytes), self.parent.display());
        let problem = format!("its copy needs {wanted}, and {folder} has {free} free");
        Err(Error::io("download", store.location())(std::io::Error::new(
            std::io::ErrorKind::StorageFull,
            problem,
        )))
    }
}
