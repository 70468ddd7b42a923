//! The stores around a destination, which a change to it concerns.

use std::sync::Arc;

use super::Destination;
use crate::Result;
use crate::model::join_path;
use crate::store::Store;
use crate::store::icechunk::is_repository;
use crate::zarr::root::Root;

/// A store around the destination, whose consolidated metadata lists it under `path`.
#[derive(Clone)]
pub(super) struct Enclosing {
    pub store: Arc<dyn Store>,
    pub path: String,
}

impl Destination {
    /// The stores that list the destination as a node of theirs, innermost first. Fails if it lies in a
    /// repository, in an array, or in a level of a pyramid, whose other levels would not follow.
    pub(super) fn enclosing(&self) -> Result<&[Enclosing]> {
        if let Some(known) = self.enclosing.get() {
            return Ok(known);
        }
        let (mut found, mut path, mut next) = (Vec::new(), String::new(), self.top().store.parent());
        while let Some((store, name)) = next {
            // We may have no right to read above the destination.
            let node = Root::read(&*store, "").ok().flatten();
            if node.is_none() && is_repository(&*store).unwrap_or(false) {
                let problem =
                    format!("the destination lies inside the Icechunk repository {}", store.location());
                return Err(self.refusal(problem, "Name the repository itself, or a destination outside it."));
            }
            let node = node.unwrap_or_default();
            path = join_path(&name, &path).trim_end_matches('/').to_owned();
            if node.is_array {
                let problem = format!("the destination lies inside the array {}", store.location());
                return Err(self.refusal(problem, "Choose a destination outside it."));
            }
            let is_listed = node.copies.is_empty() || node.copies.contains(&name);
            if node.is_pyramid && is_listed && Root::read(&*store, &name)?.is_some() {
                let problem = "this is part of one level of a pyramid, and the other levels would not follow";
                return Err(self.refusal(problem, &format!("Name the whole store, {}.", store.location())));
            }
            next = store.parent();
            found.extend(node.copies.contains(&path).then(|| Enclosing { store, path: path.clone() }));
        }
        Ok(self.enclosing.get_or_init(|| found))
    }
}
