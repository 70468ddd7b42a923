//! Gives new files and folders the permissions of a store that exists, so that a private store stays private and a
//! shared one stays shared, whatever the umask of the process that changes it.

use std::fs::{DirBuilder, File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use super::ROOT_KEYS;

/// A store whose permissions are copied.
#[derive(Clone, Debug)]
pub(super) struct Template {
    root: PathBuf,
    /// Its root document, which stands in for each file that it does not have.
    document: Rights,
}

impl Template {
    pub fn find(root: &Path) -> Option<Self> {
        let document = ROOT_KEYS.iter().find_map(|key| Rights::of(&root.join(key)))?;
        Some(Self { root: root.into(), document })
    }

    pub fn apply_to_file(&self, file: &File, key: &str) {
        let own = Rights::of(&self.root.join(key)).filter(|it| it.metadata.is_file());
        own.as_ref().unwrap_or(&self.document).grant(file, 0);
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
            let own =
                Rights::of(&self.root.join(folder)).filter(|it| it.metadata.is_dir() && self.root != root);
            if let Some(model) = own.or_else(|| Rights::of(path.parent()?)) {
                // We are about to write there.
                model.grant(&File::open(&path)?, 0o700);
            }
        }
        Ok(())
    }
}

/// Who may do what with a file or a folder.
#[derive(Clone, Debug)]
struct Rights {
    metadata: Metadata,
    /// Its access control lists, by the names of the extended attributes that hold them on Linux.
    lists: Vec<(&'static str, Vec<u8>)>,
}

impl Rights {
    fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        let read = |name| {
            let mut list = vec![0; 4096];
            let length = rustix::fs::getxattr(path, name, &mut list[..]).ok()?;
            Some((name, list[..length].to_vec()))
        };
        let lists =
            ["system.posix_acl_access", "system.posix_acl_default"].into_iter().filter_map(read).collect();
        Some(Self { metadata, lists })
    }

    /// Gives `file` the same, and the `further` bits of mode. Some file systems have no owners or modes, and only
    /// root may give a file away, so failures are no errors.
    fn grant(&self, file: &File, further: u32) {
        let (user, group, mode) =
            (self.metadata.uid(), self.metadata.gid(), self.metadata.mode() & 0o7777 | further);
        let has_group =
            fchown(file, Some(user), Some(group)).or_else(|_| fchown(file, None, Some(group))).is_ok();
        for (name, list) in &self.lists {
            let _ = rustix::fs::fsetxattr(file, *name, list, rustix::fs::XattrFlags::empty());
        }
        // Another group gets no more than everybody.
        let mode = if has_group { mode } else { mode & !0o070 | (mode & 0o007) << 3 };
        let _ = file.set_permissions(Permissions::from_mode(mode));
    }
}
