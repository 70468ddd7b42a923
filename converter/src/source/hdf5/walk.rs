//! Finds every group and dataset of a file, under each path that leads to it.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::ffi::CString;
use std::path::PathBuf;

use super::allowed::AllowedFolders;
use super::estimate::Estimate;
use super::ffi::{Hdf5Result, Kind, Object};
use super::privacy::without_folders;
use crate::model::{Finding, join_path, name_from_bytes};
use crate::source::limits::{self, DEEPEST_NESTING, MOST_ALIASES, MOST_NODES};
use crate::source::workers::protocol::Failure;

/// Opening a dataset is much of the time that a small file takes, so this many nodes stay open from the walk.
const MOST_OPEN_NODES: usize = 24;

/// A group or a dataset at one path.
pub struct Node {
    pub path: String,
    /// The path as the file spells it.
    pub link: CString,
    pub kind: Kind,
    /// The file that holds it.
    pub file: PathBuf,
    is_symbolic: bool,
    open: Cell<Option<Object>>,
}

impl Node {
    /// The node's object, in the file of `root`.
    pub fn open(&self, root: &Object) -> Hdf5Result<Object> {
        self.open.take().map_or_else(|| root.open(&self.link), Ok)
    }
}

/// How a node is reached.
#[derive(Default)]
struct Route {
    path: String,
    link: Vec<u8>,
    /// Whether a soft or an external link is part of it.
    is_symbolic: bool,
}

/// All nodes: the root first, and parents before their children.
#[derive(Default)]
pub struct Tree {
    pub nodes: Vec<Node>,
    pub notes: Vec<Finding>,
    /// Links to what exists, but may not or cannot be read.
    pub unreachable: Vec<Finding>,
    /// The node that stands for each address of each file: the first, preferring one reached by hard links alone.
    pub by_address: HashMap<(PathBuf, u64), usize>,
}

impl Tree {
    pub fn walk(
        root: &Object,
        allowed: &AllowedFolders,
        estimate: &mut Estimate<'_>,
    ) -> Result<Self, Failure> {
        let mut tree = Self::default();
        tree.visit(root, Route::default(), &mut Vec::new(), allowed, estimate)?;
        Ok(tree)
    }

    fn visit(
        &mut self,
        object: &Object,
        Route { path, link, is_symbolic }: Route,
        above: &mut Vec<(u64, u64)>,
        allowed: &AllowedFolders,
        estimate: &mut Estimate<'_>,
    ) -> Result<(), Failure> {
        let damaged = |problem: String| Failure::from(problem).in_node(&path);
        let file = object.file().map_err(damaged)?;
        let is_elsewhere = above.last().is_some_and(|parent| parent.0 != object.identity.0);
        if is_elsewhere && let Err(reason) = allowed.admit(&file) {
            self.unreachable.push(Finding::new(&path, reason));
            return Ok(());
        }
        let known = self.by_address.entry((file.clone(), object.identity.1)).or_insert(self.nodes.len());
        if !is_symbolic && self.nodes.get(*known).is_some_and(|node| node.is_symbolic) {
            *known = self.nodes.len();
        }
        let own_link =
            CString::new(if link.is_empty() { b"/".to_vec() } else { link.clone() }).unwrap_or_default();
        let (kind, open) = (object.kind, Cell::default());
        self.nodes.push(Node { path: path.clone(), link: own_link, kind, file, is_symbolic, open });
        estimate.found_nodes(self.nodes.len());
        for (count, limit, what) in [
            (above.len() - usize::from(object.kind != Kind::Group), DEEPEST_NESTING, "levels of groups"),
            (self.nodes.len(), MOST_NODES, "groups and datasets"),
            (self.nodes.len() - self.by_address.len(), MOST_ALIASES, "further paths to the same objects"),
        ] {
            if count > limit {
                return Err(Failure::new(format!("it is past the limit of {limit} {what}"), limits::REMEDY));
            }
        }
        if object.kind != Kind::Group {
            return Ok(());
        }
        above.push(object.identity);
        let mut names = HashSet::new();
        for name in object.links().map_err(damaged)? {
            let mut text = name_from_bytes(name.to_bytes());
            while !names.insert(text.clone()) {
                text.push('\\');
            }
            let child_path = join_path(&path, &text);
            let child: Hdf5Result<Object> = object.open(&name);
            match child {
                Ok(child) if above.contains(&child.identity) => {
                    self.notes.push(Finding::new(
                        &child_path,
                        "left out: this link leads back to a group above it (a cycle)",
                    ));
                }
                Ok(child) if child.kind == Kind::Other => {
                    if !child.attribute_names().map_err(damaged)?.is_empty() {
                        self.notes.push(Finding::new(
                            &child_path,
                            "left out with its attributes: it is a named type",
                        ));
                    }
                }
                Ok(child) => {
                    let (link, is_symbolic) = (
                        [&link, &b"/"[..], name.to_bytes()].concat(),
                        is_symbolic || object.is_symbolic(&name),
                    );
                    let number = self.nodes.len();
                    self.visit(
                        &child,
                        Route { path: child_path, link, is_symbolic },
                        above,
                        allowed,
                        estimate,
                    )?;
                    if let Some(node) =
                        self.nodes.get(number).filter(|_| number < MOST_OPEN_NODES && !is_symbolic)
                    {
                        node.open.set(Some(child));
                    }
                }
                Err(problem) if object.is_symbolic(&name) && !is_absence(&problem) => {
                    self.unreachable.push(Finding::new(
                        &child_path,
                        format!("it links to something unreadable ({})", without_folders(&problem)),
                    ));
                }
                Err(problem) if object.is_symbolic(&name) => {
                    let problem = without_folders(problem.split(", errno").next().unwrap_or_default());
                    self.notes.push(Finding::new(
                        &child_path,
                        format!("left out: this link is dangling ({problem})"),
                    ));
                }
                Err(problem) => return Err(Failure::from(problem).in_node(&child_path)),
            }
        }
        above.pop();
        Ok(())
    }

    /// The absolute path of the node that a reference in `from` leads to.
    pub fn referent(&self, from: &Node, address: u64) -> Option<String> {
        self.by_address.get(&(from.file.clone(), address)).map(|&node| format!("/{}", self.nodes[node].path))
    }
}

/// Whether HDF5's reason for not following a link is that nothing is there.
fn is_absence(problem: &str) -> bool {
    let signs = ["not found", "doesn't exist", "can't open file", "too many links"];
    // "file signature not found" is about a file that exists.
    !problem.contains("signature") && signs.iter().any(|words| problem.contains(words))
}
