//! The next snapshot of a branch, before any reader can find it.
//!
//! A session of the crate makes it, and holds every new reference in memory. For a conversion with more chunks than
//! one manifest takes, the session makes only the nodes, and the manifests are written one at a time.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use icechunk::RepositoryConfig;
use icechunk::change_set::transaction_log_from_change_set;
use icechunk::config::{
    ManifestSplitCondition, ManifestSplitDim, ManifestSplitDimCondition, ManifestSplittingConfig,
};
use icechunk::format::format_constants::SpecVersionBin;
use icechunk::format::manifest::{
    ChunkInfo, ChunkPayload, LocationCompressionConfig, Manifest, ManifestExtents, ManifestRef,
};
use icechunk::format::repo_info::{RepoInfo, UpdateType};
use icechunk::format::snapshot::{
    ManifestFileInfo, NodeData, NodeSnapshot, Snapshot, SnapshotInfo, SnapshotProperties,
};
use icechunk::format::{ChunkIndices, ManifestId, Path, SnapshotId};
use icechunk::repository::{RepositoryError, RepositoryErrorKind};
use icechunk::session::Session;
use icechunk_types::error::ICResultCtxExt;

use super::key::{Key, folder_of, node_path};
use super::spool::{Entry, Spool};
use super::{Contents, MOST_THREADS};
use crate::machine::{MetadataSize, budget};
use crate::{Error, Result};

/// The most chunks in one manifest, unless that would give an array more manifests than the second number.
const MANIFEST_CHUNKS: u64 = 1 << 14;
const MOST_MANIFESTS: u64 = 1 << 12;
/// What a new reference takes until its manifest is written.
const REFERENCE_BYTES: u64 = 1024;

/// The memory that a commit takes. An edit holds all of its `chunks`; a conversion, those of one manifest.
pub fn commit_bytes(chunks: u64, is_conversion: bool) -> u64 {
    chunks.min(if is_conversion { MANIFEST_CHUNKS } else { u64::MAX }).saturating_mul(REFERENCE_BYTES)
}

/// What a commit says of itself.
pub struct Description {
    pub message: String,
    pub metadata: SnapshotProperties,
}

pub struct Draft<'a> {
    pub parent: &'a Contents,
    pub branch: &'a str,
}

/// A draft that is complete.
pub enum Ready {
    Session(Box<Session>),
    /// It is written, and the repository does not list it yet.
    Snapshot(Arc<Snapshot>),
}

/// How many chunks a manifest of `array` covers along each axis, if one is too few. They are powers of two, and the
/// first axis takes what is left, so the manifests of an array that grows stay as they are.
fn split_of(array: &NodeSnapshot) -> Option<(ManifestSplitCondition, Vec<ManifestSplitDim>)> {
    let NodeData::Array { shape, .. } = &array.node_data else { return None };
    let counts: Vec<_> = shape.num_chunks().map(u64::from).collect();
    let total =
        Some(counts.iter().copied().fold(1, u64::saturating_mul)).filter(|it| *it > MANIFEST_CHUNKS)?;
    let mut room = (total / MOST_MANIFESTS).max(MANIFEST_CHUNKS).next_power_of_two();
    let lengths = counts.iter().enumerate().rev().map(|(axis, count)| {
        let length = if axis == 0 { room } else { count.next_power_of_two().min(room) };
        room /= length;
        let num_chunks = u32::try_from(length).unwrap_or(u32::MAX);
        ManifestSplitDim { condition: ManifestSplitDimCondition::Axis(axis), num_chunks }
    });
    let regex = format!("^{}$", regex_lite::escape(array.path.buf().as_str()));
    Some((ManifestSplitCondition::PathMatches { regex }, lengths.collect()))
}

impl Draft<'_> {
    fn session(&self, config: RepositoryConfig) -> Session {
        let Contents { repository, assets, id, .. } = self.parent;
        repository.session(assets, config, Some(self.branch), id)
    }

    fn stray(&self, key: &str) -> Error {
        let (problem, remedy) = (format!("{key} is no chunk of any array"), "Report this.".into());
        Error::Destination { location: self.parent.repository.location(), problem, remedy }
    }

    fn chunk<'k>(&self, key: &'k str) -> Result<(&'k str, ChunkIndices)> {
        if let Key::Chunk(array, index) = Key::of(key) { Ok((array, index)) } else { Err(self.stray(key)) }
    }

    fn nodes_of(&self, session: &Session) -> Result<Vec<NodeSnapshot>> {
        let repository = &self.parent.repository;
        repository.check(repository.run(session.list_nodes(&Path::root()))?.collect())
    }

    /// The repository's settings, with manifests split for `nodes` unless its owner has chosen how.
    fn splitting(&self, nodes: &[NodeSnapshot]) -> RepositoryConfig {
        let mut config = self.parent.repository.inner.config().clone();
        let own = ManifestSplittingConfig { split_sizes: Some(nodes.iter().filter_map(split_of).collect()) };
        config.manifest.get_or_insert_default().splitting.get_or_insert(own);
        config
    }

    /// A session with the documents among `changes`. If it `replaces`, it has no other nodes.
    pub fn nodes(&self, changes: &BTreeMap<String, Option<ChunkPayload>>, replaces: bool) -> Result<Session> {
        let repository = &self.parent.repository;
        let mut session = self.session(repository.inner.config().clone());
        replaces.then(|| repository.run(session.clear())).transpose()?;
        let session = Arc::new(tokio::sync::RwLock::new(session));
        let store = icechunk::Store::from_session_and_config(session.clone(), 1);
        for (key, change) in changes.iter().filter(|it| Key::of(it.0) == Key::Document) {
            match change {
                Some(ChunkPayload::Inline(bytes)) => repository.run(store.set(key, bytes.clone()))?,
                _ => repository.run(store.delete(key))?,
            }
        }
        Ok(session.blocking_read().clone())
    }

    /// `nodes` with the chunks of a conversion.
    pub fn convert(
        &self,
        mut nodes: Session,
        chunks: &mut Spool,
        description: &Description,
    ) -> Result<Ready> {
        if chunks.count > MANIFEST_CHUNKS {
            return self.write(nodes, chunks, description).map(Ready::Snapshot);
        }
        chunks.visit(|entry| self.set(&mut nodes, entry))?;
        Ok(Ready::Session(Box::new(nodes)))
    }

    /// `nodes` with the chunks of an edit. Only the manifests that have any of them will be written again.
    pub fn edit(&self, mut nodes: Session, chunks: Vec<Entry>) -> Result<Ready> {
        if self.parent.references + chunks.len() as u64 > MANIFEST_CHUNKS {
            let mut session = self.session(self.splitting(&self.nodes_of(&nodes)?));
            self.parent.repository.run(session.merge(nodes))?;
            nodes = session;
        }
        chunks.into_iter().try_for_each(|entry| self.set(&mut nodes, entry))?;
        Ok(Ready::Session(Box::new(nodes)))
    }

    fn set(&self, session: &mut Session, (key, payload): Entry) -> Result<()> {
        let (array, index) = self.chunk(&key)?;
        self.parent.repository.run(session.set_chunk_ref(node_path(array)?, index, payload))
    }

    /// Writes the manifests and the snapshot of a conversion. Its transaction log names the arrays, and not their
    /// chunks: as the arrays are new, no other commit can have touched one of those.
    fn write(
        &self,
        session: Session,
        chunks: &mut Spool,
        description: &Description,
    ) -> Result<Arc<Snapshot>> {
        let Contents { repository, assets, id: parent, .. } = self.parent;
        let mut nodes = self.nodes_of(&session)?;
        nodes.sort_by(|a, b| a.path.buf().as_str().cmp(b.path.buf().as_str()));
        let (config, mut splits, mut files) = (self.splitting(&nodes), HashMap::new(), Vec::new());
        for (number, node) in nodes.iter().enumerate() {
            if let NodeData::Array { shape, dimension_names, .. } = &node.node_data {
                let edges = config.manifest().splitting().get_split_sizes(&node.path, shape, dimension_names);
                splits.insert(folder_of(&node.path).to_owned(), (number, edges));
            }
        }
        let group_of = |key: &str| {
            let (array, index) = self.chunk(key)?;
            let array = splits.get(array).filter(|it| it.1.len() == index.0.len());
            let split = array.and_then(|(number, edges)| Some((*number, edges.find(&index)?)));
            let (number, extents) = split.ok_or_else(|| self.stray(key))?;
            Ok((number, extents.iter().map(|it| it.start).collect::<Vec<_>>()))
        };
        chunks.in_groups(group_of, |(number, _), entries| {
            if let Some((manifest, file)) = self.write_manifest(&nodes[number], entries)?
                && let NodeData::Array { manifests, .. } = &mut nodes[number].node_data
            {
                manifests.push(manifest);
                files.push(file);
            }
            Ok(())
        })?;
        // Format 2 keeps the parent in the repository's list of snapshots.
        let format = assets.spec_version();
        let parent = (format == SpecVersionBin::V1).then(|| parent.clone());
        let (message, metadata) = (&description.message, Some(description.metadata.clone()));
        let nodes = nodes.into_iter().map(Ok);
        let snapshot = Snapshot::from_iter(None, parent, format, message, metadata, files, None, nodes);
        let snapshot = Arc::new(repository.check(snapshot)?);
        let log = transaction_log_from_change_set(&snapshot.id(), &session.into());
        repository.run(assets.write_transaction_log(snapshot.id(), Arc::new(log)))?;
        repository.run(assets.write_snapshot(snapshot.clone())).map(|()| snapshot)
    }

    fn write_manifest(
        &self,
        array: &NodeSnapshot,
        entries: Vec<Entry>,
    ) -> Result<Option<(ManifestRef, ManifestFileInfo)>> {
        let Contents { repository, assets, .. } = self.parent;
        if entries.len() as u64 > MANIFEST_CHUNKS {
            let bytes = commit_bytes(entries.len() as u64, false);
            budget::require(&repository.location(), bytes, &MetadataSize::default())?;
        }
        let mut latest = BTreeMap::new();
        for (key, payload) in entries {
            latest.insert(self.chunk(&key)?.1, payload);
        }
        let chunk = |(coord, payload): (_, Option<_>)| {
            Some(ChunkInfo { node: array.id.clone(), coord, payload: payload? })
        };
        let chunks: Vec<_> = latest.into_iter().filter_map(chunk).collect();
        let around =
            |it: &ChunkInfo| ManifestExtents::from_ranges_iter(it.coord.0.iter().map(|&at| at..at + 1));
        let extents = chunks.iter().map(around).reduce(|a, b| a.union(&b));
        let compression = repository.inner.config().manifest().virtual_chunk_location_compression();
        let compression: Option<LocationCompressionConfig> =
            (assets.spec_version() != SpecVersionBin::V1).then(|| compression.into());
        let manifest = Manifest::from_sorted_vec(&ManifestId::random(), chunks, compression.as_ref());
        let Some((manifest, extents)) = repository.check(manifest)?.map(Arc::new).zip(extents) else {
            return Ok(None);
        };
        let bytes = repository.run(assets.write_manifest(manifest.clone()))?;
        Ok(Some((ManifestRef { object_id: manifest.id(), extents }, ManifestFileInfo::new(&manifest, bytes))))
    }

    /// What a reader will find once `ready` is committed.
    pub fn contents(&self, ready: &Ready) -> Result<Contents> {
        let Contents { repository, assets, .. } = self.parent;
        let session = match ready {
            Ready::Session(session) => (**session).clone(),
            Ready::Snapshot(it) => {
                repository.session(assets, repository.inner.config().clone(), None, &it.id())
            }
        };
        Contents::of_session(repository, assets.clone(), session)
    }

    /// Makes `ready` the tip of the branch, if the parent still is.
    pub fn commit(&self, ready: Ready, description: Description) -> Result<SnapshotId> {
        let Contents { repository, assets, id: parent, references, .. } = self.parent;
        let snapshot = match ready {
            Ready::Snapshot(snapshot) => snapshot,
            Ready::Session(mut session) => {
                // Large manifests are written again one at a time, for their memory.
                let arrays_at_once = if *references > MANIFEST_CHUNKS { 1 } else { MOST_THREADS };
                let commit = session.commit(description.message).properties(description.metadata);
                return repository
                    .run(commit.allow_empty(true).max_concurrent_nodes(arrays_at_once).execute());
            }
        };
        let (id, format, config) = (snapshot.id(), assets.spec_version(), repository.inner.config());
        if format == SpecVersionBin::V1 {
            return repository.move_branch(self.branch, Some(parent), &id).map(|()| id);
        }
        let info = repository.check(SnapshotInfo::from_snapshot_file(&snapshot))?;
        let info = SnapshotInfo { parent_id: Some(parent.clone()), ..info };
        let add = |listed: Arc<RepoInfo>, backup: &str, _| {
            let tip = listed.resolve_branch(self.branch).inject()?;
            if tip != *parent {
                let (expected_parent, actual_parent) = (Some(parent.clone()), Some(tip));
                return Err(RepositoryError::capture(RepositoryErrorKind::Conflict {
                    expected_parent,
                    actual_parent,
                }));
            }
            let update = UpdateType::NewCommitUpdate { branch: self.branch.into(), new_snap_id: id.clone() };
            let updates = config.num_updates_per_repo_info_file();
            listed
                .add_snapshot(format, info.clone(), Some(self.branch), update, None, backup, updates)
                .map(Arc::new)
                .inject()
        };
        repository.run(assets.update_repo_info(config.repo_update_retries().retries(), add))?;
        Ok(id)
    }
}
