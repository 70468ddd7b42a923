//! Gives new files and folders the permissions of a store that exists, so that a private store stays private and a
//! shared one stays shared, whatever the umask of the process that changes it.

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use super::ROOT_KEYS;

/// A store whose permissions are copied.
#[derive(Clone, Debug)]
pub(super) struct Template {
    root: PathBuf,
    /// Its root document, which stands in for each file that it does not have.
    document: Metadata,
}

impl Template {
    pub fn find(root: &Path) -> Option<Self> {
        let document = ROOT_KEYS.iter().find_map(|key| root.join(key).metadata().ok())?;
        Some(Self { root: root.into(), document })
    }

    pub fn apply_to_file(&self, file: &File, key: &str) {
        let own = self.root.join(key).metadata().ok().filter(Metadata::is_file);
        let model = own.as_ref().unwrap_or(&self.document);
        copy(file, model, model.mode() & 0o777);
    }

    /// Makes `root` and the folders above `key` in it. Each is like the template's folder of its name, or else like
    /// its parent.
    pub fn create_folders(&self, root: &Path, key: &Path) -> io::Result<()> {
        let folders: Vec<_> = key.ancestors().skip(1).collect();
        for folder in folders.into_iter().rev() {
            let path: PathBuf = root.join(folder).components().collect();
            match DirBuilder::new().mode(0o700).create(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
                other => other?,
            }
            let own = self.root.join(folder).metadata().ok().filter(|it| it.is_dir() && self.root != root);
            let model = own.map_or_else(|| fs::metadata(path.join("..")), Ok)?;
            copy(&File::open(&path)?, &model, model.mode() & 0o7777 | 0o700);
        }
        Ok(())
    }
}

/// Some file systems have no owners or modes, and only root may give a file away. So failures are no errors.
fn copy(file: &File, model: &Metadata, mode: u32) {
    let has_group = fchown(file, Some(model.uid()), Some(model.gid()))
        .or_else(|_| fchown(file, None, Some(model.gid())))
        .is_ok();
    // Another group gets no more than everybody.
    let mode = if has_group { mode } else { mode & !0o070 | (mode & 0o007) << 3 };
    let _ = file.set_permissions(Permissions::from_mode(mode));
}
