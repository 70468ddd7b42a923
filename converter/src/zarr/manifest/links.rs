//! Symbolic links to nothing, as git-annex or an unmounted disk leaves them. A listing passes over them, so the
//! chunks behind them would be taken for omitted ones.

use std::path::Path;

use crate::Result;
use crate::error::Place;
use crate::store::Store;

/// Fails if there is one below `folder` in a local store.
pub fn require_no_link_to_nothing(store: &dyn Store, folder: &str) -> Result<()> {
    let entries = walkdir::WalkDir::new(Path::new(&store.location()).join(folder)).follow_links(true);
    let mut unreadable = entries.into_iter().filter_map(|entry| Some(entry.err()?.path()?.to_owned()));
    match unreadable.find(|path| path.is_symlink() && !path.exists()) {
        Some(link) => Err(Place::file(link.display())
            .error("is a link to nothing", "Mount or fetch what it points to, or remove the link.")),
        None => Ok(()),
    }
}
