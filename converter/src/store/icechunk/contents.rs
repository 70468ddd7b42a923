//! What one snapshot holds.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use icechunk::RepositoryConfig;
use icechunk::asset_manager::AssetManager;
use icechunk::config::CachingConfig;
use icechunk::format::manifest::{ChunkPayload, ChunkRef};
use icechunk::format::snapshot::{NodeData, Snapshot};
use icechunk::format::{ChunkId, Path, SnapshotId};
use icechunk::session::Session;
use icechunk::virtual_chunks::VirtualChunkResolver;

use super::key::{Key, SIDECAR_FOLDER, below, chunk_key, document_key, folder_of};
use super::{MOST_THREADS, Repository, history};
use crate::Result;
use crate::error::Place;
use crate::machine::{MetadataSize, budget};
use crate::model::{ancestors, split_path};
use crate::store::ByteRange;

/// What a chunk's reference takes in a decoded manifest, and at most while that is decoded.
const REFERENCE_BYTES: u64 = 100;
const DECODING_BYTES: u64 = 3 * REFERENCE_BYTES;
/// Decoded manifests take this share of the budget, within these numbers of references.
const CACHE_SHARE: u64 = 16;
const FEWEST_CACHED: u64 = 1 << 16;
const MOST_CACHED: u64 = 1 << 20;
/// Manifests with fewer references are not worth counting against the budget.
const SMALL_MANIFEST: u32 = 1024;

/// The file and the length of each sidecar.
pub(super) type SidecarList = BTreeMap<String, (String, u64)>;
/// Takes a key and the place of its bytes, and can end a listing.
pub(super) type PayloadVisitor<'a> = dyn FnMut(&str, &ChunkPayload) -> Result<ControlFlow<()>> + 'a;

/// The documents, sidecars and chunks of a snapshot, or of a session that is to become one.
pub struct Contents {
    pub repository: Arc<Repository>,
    pub id: SnapshotId,
    /// How many chunks its manifests name.
    pub(super) references: u64,
    pub(super) assets: Arc<AssetManager>,
    pub(super) session: Session,
    /// The documents and the sidecars.
    pub(super) files: BTreeMap<String, ChunkPayload>,
    /// For each array, its path as the crate writes it, and its number of axes.
    arrays: BTreeMap<String, (Path, usize)>,
}

impl Repository {
    /// The crate's default cache holds 15 million references, so ours is sized from the budget.
    fn assets(&self, cached_references: u64) -> Arc<AssetManager> {
        let (inner, config) = (&self.inner, self.inner.config());
        let caching = CachingConfig {
            num_snapshot_nodes: Some(u32::MAX.into()),
            num_chunk_refs: Some(cached_references),
            ..CachingConfig::default()
        };
        Arc::new(AssetManager::new_with_config(
            inner.storage().clone(),
            inner.storage_settings().clone(),
            inner.spec_version(),
            &caching,
            config.compression().level(),
            config.max_concurrent_requests(),
            1,
        ))
    }

    /// A session on the snapshot `id`, which can commit to `branch`. It may fetch no virtual chunk itself.
    pub(super) fn session(
        &self,
        assets: &Arc<AssetManager>,
        config: RepositoryConfig,
        branch: Option<&str>,
        id: &SnapshotId,
    ) -> Session {
        let (storage, settings) = (self.inner.storage().clone(), self.inner.storage_settings().clone());
        let containers = config.virtual_chunk_containers().cloned();
        let resolver = Arc::new(VirtualChunkResolver::new(containers, HashMap::new(), settings.clone()));
        let (assets, branch, id) = (assets.clone(), branch.map(str::to_owned), id.clone());
        Session::create_writable_session(
            config,
            settings,
            storage,
            assets,
            resolver,
            branch,
            id,
            BTreeMap::new(),
        )
    }

    /// The sidecars of a commit of ours. A repository that was copied without them is whole all the same.
    fn sidecars(&self, snapshot: &Snapshot) -> Result<BTreeMap<String, ChunkPayload>> {
        let metadata = self.check(snapshot.metadata())?;
        let name = history::transaction_of(&metadata).and_then(|it| ChunkId::try_from(it).ok());
        let list = name.map(|it| self.objects.get(&format!("{SIDECAR_FOLDER}/{it}"), ByteRange::Whole));
        let list = list.transpose()?.flatten().and_then(|it| serde_json::from_slice::<SidecarList>(&it).ok());
        let entry = |(key, (id, length)): (String, (String, u64))| {
            let id = ChunkId::try_from(id.as_str()).ok().filter(|_| Key::of(&key) == Key::Sidecar)?;
            Some((key, ChunkPayload::Ref(ChunkRef { id, offset: 0, length })))
        };
        Ok(list.into_iter().flatten().filter_map(entry).collect())
    }
}

impl Contents {
    /// Reads the snapshot `id`.
    pub fn open(repository: &Arc<Repository>, id: SnapshotId) -> Result<Arc<Self>> {
        let mut cached = (budget::room() / CACHE_SHARE / REFERENCE_BYTES).clamp(FEWEST_CACHED, MOST_CACHED);
        let mut assets = repository.assets(cached);
        let snapshot = repository.run(assets.fetch_snapshot(&id))?;
        let manifests: Vec<_> = repository.check(snapshot.manifest_files().collect())?;
        // Other writers do not split manifests. One that the cache refused would be decoded for every chunk.
        let largest = manifests.iter().map(|it| u64::from(it.num_chunk_refs)).max().unwrap_or(0);
        if 2 * largest > cached {
            budget::require(&repository.location(), largest * DECODING_BYTES, &MetadataSize::default())?;
            cached = 2 * largest;
            assets = repository.assets(cached);
        }
        // A plan counts the memory that is in use when it is made, so the cache is filled before.
        let mut held = 0;
        let large = manifests.iter().filter(|it| it.num_chunk_refs >= SMALL_MANIFEST).take_while(|it| {
            held += u64::from(it.num_chunk_refs);
            held <= cached
        });
        let fetches = stream::iter(large).map(|it| assets.fetch_manifest(&it.id, it.size_bytes));
        repository.run(fetches.buffered(MOST_THREADS).try_for_each(|_| async { Ok(()) }))?;

        let session = repository.session(&assets, repository.inner.config().clone(), None, &id);
        let references = manifests.iter().map(|it| u64::from(it.num_chunk_refs)).sum();
        let mut contents = Self::of_session(repository, assets, session, references)?;
        contents.files.append(&mut repository.sidecars(&snapshot)?);
        Ok(Arc::new(contents))
    }

    /// What `session` holds, with its changes. It has no sidecars.
    pub(super) fn of_session(
        repository: &Arc<Repository>,
        assets: Arc<AssetManager>,
        session: Session,
        references: u64,
    ) -> Result<Self> {
        let (mut files, mut arrays) = (BTreeMap::new(), BTreeMap::new());
        for node in repository.run(session.list_nodes(&Path::root()))? {
            let node = repository.check(node)?;
            files.insert(document_key(&node.path), ChunkPayload::Inline(node.user_data));
            if let NodeData::Array { shape, .. } = node.node_data {
                arrays.insert(folder_of(&node.path).to_owned(), (node.path, shape.len()));
            }
        }
        let (repository, id) = (repository.clone(), session.snapshot_id().clone());
        Ok(Self { repository, id, references, assets, session, files, arrays })
    }

    /// Whether it has no group and no array.
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// Where the bytes of `key` are, if it exists.
    pub(super) fn locate(&self, key: &str) -> Result<Option<ChunkPayload>> {
        match Key::of(key) {
            Key::Chunk(array, index) => match self.arrays.get(array).filter(|it| it.1 == index.0.len()) {
                Some((path, _)) => self.repository.run(self.session.get_chunk_ref(path, &index)),
                None => Ok(None),
            },
            // Such a chunk would read as fill, though the snapshot may have it under its index.
            Key::Other if !split_path(key).1.starts_with('.') => {
                let Some(array) = ancestors(split_path(key).0).find(|it| self.arrays.contains_key(*it))
                else {
                    return Ok(None);
                };
                let problem = "it names its chunks in a way that Icechunk does not support";
                let remedy = "Write it again with Zarr's default chunk key encoding.";
                Err(Place::file(self.repository.location()).variable(array).error(problem, remedy))
            }
            _ => Ok(self.files.get(key).cloned()),
        }
    }

    /// Visits all that lies below `folder`, one manifest at a time.
    pub(super) fn list(&self, folder: &str, visit: &mut PayloadVisitor<'_>) -> Result<ControlFlow<()>> {
        for (key, payload) in below(&self.files, folder) {
            if visit(key, payload)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        let own = self.arrays.get_key_value(folder).filter(|_| !folder.is_empty());
        for (array, (path, _)) in own.into_iter().chain(below(&self.arrays, folder)) {
            let mut chunks = pin!(self.repository.runtime.block_on(self.session.array_chunk_iterator(path)));
            while let Some(chunk) = self.repository.run(chunks.try_next())? {
                if visit(&chunk_key(array, &chunk.coord), &chunk.payload)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}
