//! What one snapshot holds.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::Arc;

use futures::TryStreamExt;
use icechunk::RepositoryConfig;
use icechunk::asset_manager::AssetManager;
use icechunk::config::CachingConfig;
use icechunk::format::manifest::{ChunkPayload, ChunkRef, Manifest, ManifestRef};
use icechunk::format::snapshot::{ArrayShape, ManifestFileInfo, NodeData, NodeSnapshot, Snapshot};
use icechunk::format::{
    ChunkId, ChunkIndices, IcechunkFormatErrorKind, ManifestId, NodeId, Path, SnapshotId,
};
use icechunk::session::Session;
use icechunk::virtual_chunks::VirtualChunkResolver;

use super::cache::{ManifestCache, REFERENCE_BYTES};
use super::key::{Key, SIDECAR_FOLDER, below, chunk_key, document_key, folder_of};
use super::{Repository, history};
use crate::Result;
use crate::error::Place;
use crate::machine::{MetadataSize, budget};
use crate::model::{ancestors, split_path};
use crate::store::ByteRange;

/// What a chunk's reference takes at most while its manifest is decoded.
const DECODING_BYTES: u64 = 3 * REFERENCE_BYTES;
/// A manifest with fewer references is not worth counting against the budget.
const SMALL_MANIFEST: u32 = 1 << 10;
/// One with more has not been split.
const LARGE_MANIFEST: u64 = 1 << 15;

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
    arrays: BTreeMap<String, Array>,
    manifests: HashMap<ManifestId, ManifestFileInfo>,
    cache: ManifestCache,
}

/// What it takes to find an array's chunks.
struct Array {
    id: NodeId,
    path: Path,
    shape: ArrayShape,
    manifests: Vec<ManifestRef>,
}

impl Repository {
    /// The crate's reader and writer of files. By default it would cache 15 million references.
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
        let mut assets = repository.assets(0);
        let snapshot = repository.run(assets.fetch_snapshot(&id))?;
        let sizes = snapshot.manifest_files().flatten().map(|it| u64::from(it.num_chunk_refs));
        // The commit that splits such a manifest reads it once for each piece.
        if let Some(largest) = sizes.max().filter(|it| *it > LARGE_MANIFEST) {
            budget::require(&repository.location(), largest * DECODING_BYTES, &MetadataSize::default())?;
            assets = repository.assets(2 * largest);
        }
        let session = repository.session(&assets, repository.inner.config().clone(), None, &id);
        let mut contents = Self::of_session(repository, assets, session)?;
        contents.files.append(&mut repository.sidecars(&snapshot)?);
        Ok(Arc::new(contents))
    }

    /// What `session` holds, which may have changed the chunks of new arrays only. It has no sidecars.
    pub(super) fn of_session(
        repository: &Arc<Repository>,
        assets: Arc<AssetManager>,
        session: Session,
    ) -> Result<Self> {
        let (mut files, mut arrays) = (BTreeMap::new(), BTreeMap::new());
        for node in repository.run(session.list_nodes(&Path::root()))? {
            let NodeSnapshot { id, path, user_data, node_data } = repository.check(node)?;
            files.insert(document_key(&path), ChunkPayload::Inline(user_data));
            if let NodeData::Array { shape, manifests, .. } = node_data {
                arrays.insert(folder_of(&path).to_owned(), Array { id, path, shape, manifests });
            }
        }
        let (repository, id) = (repository.clone(), session.snapshot_id().clone());
        let snapshot = repository.run(assets.fetch_snapshot(&id))?;
        let listed = snapshot.manifest_files().map(|file| file.map(|it| (it.id.clone(), it)));
        let manifests: HashMap<_, _> = repository.check(listed.collect())?;
        let references = manifests.values().map(|it| u64::from(it.num_chunk_refs)).sum();
        let cache = ManifestCache::within_budget();
        let contents = Self { repository, id, references, assets, session, files, arrays, manifests, cache };
        contents.fill_cache();
        Ok(contents)
    }

    /// A plan counts the memory that is in use when it is made, so the cache takes its share before.
    fn fill_cache(&self) {
        let used = self
            .arrays
            .values()
            .flat_map(|it| &it.manifests)
            .filter_map(|it| self.manifests.get(&it.object_id));
        let mut held = 0;
        for (number, file) in used.filter(|it| it.num_chunk_refs >= SMALL_MANIFEST).enumerate() {
            held += ManifestCache::weight(file);
            // One that is damaged matters only to a read of its chunks, which reports it.
            if (held > self.cache.capacity && number > 1) || self.manifest(&file.id).is_err() {
                break;
            }
        }
    }

    fn manifest(&self, id: &ManifestId) -> Result<Arc<Manifest>> {
        let unlisted = || {
            Place::file(self.repository.location())
                .damaged(format_args!("its snapshot {} lacks the manifest {id}", self.id))
        };
        let file = self.manifests.get(id).ok_or_else(unlisted)?;
        self.cache.get(file, || self.repository.run(self.assets.fetch_manifest(id, file.size_bytes)))
    }

    fn chunk(&self, array: &Array, index: &ChunkIndices) -> Result<Option<ChunkPayload>> {
        if array.shape.len() != index.0.len() || !array.shape.valid_chunk_coord(index) {
            return Ok(None);
        }
        if array.manifests.is_empty() {
            return self.repository.run(self.session.get_chunk_ref(&array.path, index));
        }
        let Some(covering) = array.manifests.iter().find(|it| it.extents.contains(&index.0)) else {
            return Ok(None);
        };
        match self.manifest(&covering.object_id)?.get_chunk_payload(&array.id, index) {
            Err(error) if matches!(error.kind, IcechunkFormatErrorKind::ChunkCoordinatesNotFound { .. }) => {
                Ok(None)
            }
            found => self.repository.check(found).map(Some),
        }
    }

    /// Whether it has no group and no array.
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// Where the bytes of `key` are, if it exists.
    pub(super) fn locate(&self, key: &str) -> Result<Option<ChunkPayload>> {
        match Key::of(key) {
            Key::Chunk(array, index) => self.arrays.get(array).map_or(Ok(None), |it| self.chunk(it, &index)),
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
        for (array, Array { path, .. }) in own.into_iter().chain(below(&self.arrays, folder)) {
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
