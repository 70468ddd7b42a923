//! Downloaded and unpacked files in scratch space, kept while there is room so that a series makes each once.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytesize::ByteSize;
use tempfile::TempDir;

use crate::lock;
use crate::source::Stamp;
use crate::{Error, Result, machine};

const FOLDER_PREFIX: &str = "zarrsmith-downloads-";
const LONGEST_IDLE: Duration = Duration::from_secs(30 * 24 * 3600);
/// Passes through scratch files need the rest.
const DEFAULT_SHARE_OF_FREE_SPACE: u64 = 2;
/// A file of unknown size gets room in steps of an eighth of what it has, and at least this.
const LEAST_STEP_BYTES: u64 = 256 << 10;

/// A copy, which is removed when dropped.
pub struct ScratchCopy {
    pub path: PathBuf,
    /// That of the original.
    pub stamp: Stamp,
    bytes: u64,
    /// It holds nothing else, so that no link in the file finds another copy.
    _own_folder: TempDir,
    _folder: Arc<Folder>,
}

/// Locked for as long as its process lives, so that a later one can tell what a killed one left. On NFS, other machines
/// do not see the lock of a folder. So its name tells the machine and its boot, and each machine clears only its own.
struct Folder {
    path: TempDir,
    _lock: File,
}

#[derive(Default)]
struct State {
    folder: Option<Arc<Folder>>,
    /// Each with the time of its last use.
    kept: HashMap<String, (u64, Arc<ScratchCopy>)>,
    clock: u64,
    /// Of those, and of the copies that are being made.
    bytes: u64,
}

pub struct Copies {
    parent: PathBuf,
    room: Option<u64>,
    state: Mutex<State>,
}

fn tag(text: &str) -> String {
    blake3::hash(text.as_bytes()).to_hex()[..8].into()
}

/// Whether the process that made a folder, on a machine of this one's name, has ended.
fn is_abandoned(folder: &Path, is_of_this_boot: bool) -> bool {
    if !is_of_this_boot {
        // Containers on two machines may have one name, and a long run may make no copy for days.
        let age = folder.metadata().and_then(|it| it.modified()).ok().and_then(|it| it.elapsed().ok());
        return age.is_some_and(|it| it > LONGEST_IDLE);
    }
    // An empty one may be just about to be locked.
    let is_used = fs::read_dir(folder).is_ok_and(|mut it| it.next().is_some());
    is_used && File::open(folder).is_ok_and(|it| it.try_lock().is_ok())
}

impl Folder {
    fn new(parent: &Path) -> std::io::Result<Self> {
        fs::create_dir_all(parent)?;
        let (host, boot) = (format!("{FOLDER_PREFIX}{}-", tag(&machine::host())), tag(&machine::boot()));
        let prefix = format!("{host}{boot}-");
        for entry in fs::read_dir(parent)?.flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with(&host) && is_abandoned(&entry.path(), name.starts_with(&prefix)) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        // The data may be private, and the temporary folder is not.
        let private = Permissions::from_mode(0o700);
        let path = tempfile::Builder::new().prefix(&prefix).permissions(private).tempdir_in(parent)?;
        let lock = File::open(&path)?;
        // Where the file system has no locks, nobody else gets one either.
        let _ = lock.lock();
        Ok(Self { path, _lock: lock })
    }
}

/// The room of a copy that is being made. It is given back when this is dropped.
pub struct Reservation<'a> {
    copies: &'a Copies,
    /// What messages call the original.
    name: &'a str,
    bytes: u64,
}

impl Copies {
    /// Copies go in a folder inside `parent`. Those that are not in use are kept within `room` bytes.
    pub fn new(parent: PathBuf, room: Option<u64>) -> Self {
        Self { parent, room, state: Mutex::default() }
    }

    /// The copy that is kept under `key`, or else a new one that `fill` writes and gives the stamp of.
    pub fn get(
        &self,
        key: &str,
        name: &str,
        fill: impl FnOnce(&File, &mut Reservation<'_>) -> Result<Stamp>,
    ) -> Result<Arc<ScratchCopy>> {
        let failed = || Error::io("make a copy in", self.parent.display());
        let folder = {
            let State { folder, kept, clock, .. } = &mut *lock(&self.state);
            *clock += 1;
            if let Some((used, copy)) = kept.get_mut(key) {
                *used = *clock;
                return Ok(copy.clone());
            }
            let made = folder.take().map_or_else(|| Folder::new(&self.parent).map(Arc::new), Ok);
            folder.insert(made.map_err(failed())?).clone()
        };
        let own_folder = TempDir::new_in(&folder.path).map_err(failed())?;
        let path = own_folder.path().join("copy");
        let file = File::create_new(&path).map_err(failed())?;
        let mut reservation = Reservation { copies: self, name, bytes: 0 };
        let stamp = fill(&file, &mut reservation)?;
        let bytes = file.metadata().map_err(failed())?.len();
        drop(reservation);
        let copy = Arc::new(ScratchCopy { path, stamp, bytes, _own_folder: own_folder, _folder: folder });
        let state = &mut *lock(&self.state);
        state.bytes += bytes;
        if let Some((_, twin)) = state.kept.insert(key.into(), (state.clock, copy.clone())) {
            state.bytes -= twin.bytes;
        }
        Ok(copy)
    }
}

impl Reservation<'_> {
    /// Makes room for a copy of known size.
    pub fn reserve(&mut self, total: u64) -> Result<()> {
        self.take(total, |_, available, others| available.saturating_sub(others))
    }

    /// Makes room for a copy that has grown to `length`. Nothing tells where it will end, so it may not fill the disk.
    pub fn grow_to(&mut self, length: u64) -> Result<()> {
        if length <= self.bytes {
            return Ok(());
        }
        self.take(length + (length / 8).max(LEAST_STEP_BYTES), |room, available, others| {
            room.max(available / DEFAULT_SHARE_OF_FREE_SPACE).min(available.saturating_sub(others))
        })
    }

    /// Removes copies that nobody uses, those used longest ago first, until `total` bytes fit. `limit` gives the
    /// most that this copy may take, from the room for copies, the disk's room and the size of the other copies.
    fn take(&mut self, total: u64, limit: impl Fn(u64, u64, u64) -> u64) -> Result<()> {
        let Copies { parent, room, state } = self.copies;
        let State { kept, bytes, .. } = &mut *lock(state);
        let available = machine::free_space(parent).saturating_add(*bytes);
        let room = room.unwrap_or(available / DEFAULT_SHARE_OF_FREE_SPACE).min(available);
        while (*bytes - self.bytes).saturating_add(total) > room {
            let idle = kept.iter().filter(|(_, (_, it))| Arc::strong_count(it) == 1);
            let oldest = idle.min_by_key(|(_, (used, _))| *used).map(|(key, _)| key.clone());
            let Some((_, removed)) = oldest.and_then(|key| kept.remove(&key)) else { break };
            *bytes -= removed.bytes;
        }
        let limit = limit(room, available, *bytes - self.bytes);
        if total > limit {
            let (total, limit, folder) = (ByteSize(total), ByteSize(limit), parent.display());
            let problem =
                format!("its copy needs {total} or more, and has room for {limit} in {folder} (--scratch)");
            return Err(Error::io("copy", self.name)(std::io::Error::new(
                std::io::ErrorKind::StorageFull,
                problem,
            )));
        }
        (*bytes, self.bytes) = (*bytes - self.bytes + total, total);
        Ok(())
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        lock(&self.copies.state).bytes -= self.bytes;
    }
}
