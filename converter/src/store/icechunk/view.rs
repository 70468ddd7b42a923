//! A snapshot as a [`Store`], with the changes that a transaction has staged over it.
//!
//! A chunk goes straight to its file in the repository, where no snapshot names it until the commit. The file's name
//! follows from the transaction and the key, so any process of a transaction, and any later run, finds it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};
use std::time::UNIX_EPOCH;

use icechunk::format::ChunkId;
use icechunk::format::manifest::{ChunkPayload, ChunkRef};
use serde_json::{Map, Value};

use super::Contents;
use super::key::{Key, below, file_key};
use super::references::Referenced;
use super::spool::Spool;
use crate::error::Place;
use crate::store::{ByteRange, Listed, ObjectWriter, Reference, ReferencedFile, Store, Version, Visitor};
use crate::{Error, Result, lock};

/// A version of a repository. Its clones are the same store.
#[derive(Clone)]
pub struct View {
    /// The repository's own files.
    pub(super) objects: Arc<dyn Store>,
    /// Where the keys of our own folder go.
    work: Option<Arc<dyn Store>>,
    pub(super) state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub(super) struct State {
    pub base: Option<Arc<Contents>>,
    /// Without one, nothing can be written.
    pub transaction: Option<String>,
    /// By key. None stands for a deletion.
    pub changes: BTreeMap<String, Option<ChunkPayload>>,
    /// Takes the place of `changes` for the chunks of a conversion.
    pub spool: Option<Spool>,
    /// Our entry in the metadata of the commit.
    pub metadata: Map<String, Value>,
    pub referenced: Referenced,
}

/// Where the bytes of a key are.
pub(super) enum Found {
    Nowhere,
    At(ChunkPayload),
    /// In this file, if any process of the conversion has written it.
    Perhaps(String),
}

impl View {
    /// One that reads `contents`.
    pub fn of(contents: Arc<Contents>) -> Self {
        let view = Self::new(contents.repository.objects.clone(), None);
        view.show(contents);
        view
    }

    /// An empty one, of the repository that is or will be in `objects`.
    pub fn new(objects: Arc<dyn Store>, work: Option<Arc<dyn Store>>) -> Self {
        Self { objects, work, state: Arc::default() }
    }

    /// The snapshot that it shows.
    pub fn contents(&self) -> Option<Arc<Contents>> {
        lock(&self.state).base.clone()
    }

    /// Has it show another snapshot.
    pub fn show(&self, contents: Arc<Contents>) {
        lock(&self.state).base = Some(contents);
    }

    /// Has it show, and take, the chunks of the conversion with this `transaction`.
    pub fn join(&self, transaction: &str) {
        // The temporary folder is often small or in memory.
        let folder = if self.objects.is_remote() { std::env::temp_dir() } else { self.location().into() };
        let (transaction, spool) = (Some(transaction.to_owned()), Some(Spool::new(folder)));
        *lock(&self.state) = State { transaction, spool, ..State::default() };
    }

    fn work(&self) -> Result<&Arc<dyn Store>> {
        self.work.as_ref().ok_or_else(|| self.read_only())
    }

    fn read_only(&self) -> Error {
        Error::io("write", self.location())(ErrorKind::ReadOnlyFilesystem.into())
    }

    /// The file that this transaction has for `key`.
    pub(super) fn own_id(&self, key: &str) -> Result<ChunkId> {
        let transaction = lock(&self.state).transaction.clone().ok_or_else(|| self.read_only())?;
        Ok(ChunkId::new(blake3::hash(format!("{transaction}/{key}").as_bytes()).as_bytes().as_chunks().0[0]))
    }

    /// The file to write for `key`. None for a document, which the snapshot itself holds.
    fn file_for(&self, key: &str) -> Result<Option<String>> {
        match Key::of(key) {
            Key::Chunk(..) | Key::Sidecar => Ok(Some(file_key(key, &self.own_id(key)?))),
            Key::Document => Ok(None),
            Key::Work | Key::Other => {
                let problem = format!("an Icechunk repository has no place for {key}");
                let remedy =
                    "It takes Zarr v3 with the default chunk key encoding. Write plain Zarr instead.";
                Err(Error::Destination { location: self.location(), problem, remedy: remedy.into() })
            }
        }
    }

    /// Stages the new place of `key`, or its deletion.
    pub(super) fn note(&self, key: &str, payload: Option<ChunkPayload>) -> Result<()> {
        let state = &mut *lock(&self.state);
        match &mut state.spool {
            _ if state.transaction.is_none() => return Err(self.read_only()),
            Some(spool) if matches!(Key::of(key), Key::Chunk(..)) => {
                spool.push(&(key.to_owned(), payload))?
            }
            _ => drop(state.changes.insert(key.to_owned(), payload)),
        }
        Ok(())
    }

    /// Stages the file that this transaction has written for `key`.
    pub fn note_written(&self, key: &str, length: u64) -> Result<()> {
        self.note(key, Some(ChunkPayload::Ref(ChunkRef { id: self.own_id(key)?, offset: 0, length })))
    }

    pub(super) fn locate(&self, key: &str) -> Result<Found> {
        let state = lock(&self.state);
        let (change, base, is_spooling) =
            (state.changes.get(key).cloned(), state.base.clone(), state.spool.is_some());
        drop(state);
        let payload = match (change, base) {
            (Some(change), _) => change,
            _ if is_spooling && matches!(Key::of(key), Key::Chunk(..)) => {
                return Ok(Found::Perhaps(file_key(key, &self.own_id(key)?)));
            }
            (None, Some(base)) => base.locate(key)?,
            (None, None) => None,
        };
        Ok(payload.map_or(Found::Nowhere, Found::At))
    }

    fn within(&self, key: &str, part: &ByteRange, length: u64) -> Result<std::ops::Range<u64>> {
        part.within(length).map_err(Error::io("read", format_args!("{key} in {}", self.location())))
    }
}

impl Store for View {
    fn location(&self) -> String {
        self.objects.location()
    }

    fn get(&self, key: &str, part: ByteRange) -> Result<Option<Vec<u8>>> {
        Ok(self.get_many(&[(key.to_owned(), part)])?.pop().flatten())
    }

    fn get_many(&self, requests: &[(String, ByteRange)]) -> Result<Vec<Option<Vec<u8>>>> {
        let (mut found, mut fetches, mut owners) = (vec![None; requests.len()], Vec::new(), Vec::new());
        let mut virtual_chunks = Vec::new();
        for (number, (key, part)) in requests.iter().enumerate() {
            let kind = Key::of(key);
            if kind == Key::Work {
                found[number] = self.work.as_ref().map_or(Ok(None), |it| it.get(key, part.clone()))?;
                continue;
            }
            match self.locate(key)? {
                Found::Nowhere => {}
                Found::Perhaps(file) => {
                    fetches.push((file, part.clone()));
                    owners.push((number, false));
                }
                Found::At(ChunkPayload::Ref(ChunkRef { id, offset, length })) => {
                    let range = self.within(key, part, length)?;
                    let range = offset.saturating_add(range.start)..offset.saturating_add(range.end);
                    fetches.push((file_key(key, &id), ByteRange::Range(range)));
                    owners.push((number, kind != Key::Sidecar));
                }
                Found::At(ChunkPayload::Inline(bytes)) => {
                    let range = self.within(key, part, bytes.len() as u64)?;
                    found[number] = Some(bytes[range.start as usize..range.end as usize].to_vec());
                }
                Found::At(ChunkPayload::Virtual(chunk)) => virtual_chunks.push((number, chunk, part)),
                Found::At(_) => {
                    let problem = format_args!("{key} is a chunk of an unknown kind");
                    return Err(
                        Place::file(self.location()).error(problem, "Read it with Icechunk's own package.")
                    );
                }
            }
        }
        for ((bytes, (number, must_exist)), (file, _)) in
            self.objects.get_many(&fetches)?.into_iter().zip(owners).zip(&fetches)
        {
            if must_exist && bytes.is_none() {
                let problem = format_args!("the file {file}, which holds {}, is missing", requests[number].0);
                let remedy = "Restore it from a copy, or convert again with --overwrite.";
                return Err(Place::file(self.location()).error(problem, remedy));
            }
            found[number] = bytes;
        }
        self.read_virtual(virtual_chunks, &mut found).map(|()| found)
    }

    fn size(&self, key: &str) -> Result<Option<u64>> {
        if Key::of(key) == Key::Work {
            return self.work.as_ref().map_or(Ok(None), |it| it.size(key));
        }
        match self.locate(key)? {
            Found::Nowhere => Ok(None),
            Found::At(payload) => Ok(Some(payload.length())),
            Found::Perhaps(file) => self.objects.size(&file),
        }
    }

    fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        self.put_many(&[(key.to_owned(), bytes)])
    }

    fn put_many(&self, objects: &[(String, &[u8])]) -> Result<()> {
        let (mut files, mut keys) = (Vec::new(), Vec::new());
        for (key, bytes) in objects {
            if Key::of(key) == Key::Work {
                self.work()?.put(key, bytes)?;
            } else if let Some(file) = self.file_for(key)? {
                files.push((file, *bytes));
                keys.push((key, bytes.len() as u64));
            } else {
                self.note(key, Some(ChunkPayload::Inline(bytes.to_vec().into())))?;
            }
        }
        self.objects.put_many(&files)?;
        keys.into_iter().try_for_each(|(key, length)| self.note_written(key, length))
    }

    fn put_references(&self, references: &[(String, Reference)]) -> Result<()> {
        self.stage_references(references)
    }

    fn reference(&self, key: &str) -> Result<Option<Reference>> {
        self.reference_at(key)
    }

    fn referenced_files(&self) -> Result<Vec<Arc<ReferencedFile>>> {
        self.files_of_references()
    }

    /// Only a lease is written this way, and that lies in our own folder.
    fn put_if(&self, key: &str, bytes: &[u8], expected: Option<&Version>) -> Result<Option<Version>> {
        self.work()?.put_if(key, bytes, expected)
    }

    fn get_versioned(&self, key: &str) -> Result<Option<(Vec<u8>, Version)>> {
        self.work.as_ref().map_or(Ok(None), |it| it.get_versioned(key))
    }

    fn create(&self, key: &str) -> Result<Box<dyn ObjectWriter>> {
        if Key::of(key) == Key::Work {
            return self.work()?.create(key);
        }
        let file = self.file_for(key)?.map(|file| self.objects.create(&file)).transpose()?;
        Ok(Box::new(Writer {
            view: self.clone(),
            key: key.to_owned(),
            file,
            document: Vec::new(),
            length: 0,
        }))
    }

    fn delete(&self, key: &str) -> Result<()> {
        match Key::of(key) {
            Key::Work => self.work()?.delete(key),
            Key::Other => Ok(()),
            // A manifest may still name a chunk beyond the end of an array that was once longer.
            Key::Chunk(..) if self.size(key)?.is_none() => self.note(key, None),
            _ if self.size(key)?.is_none() => Ok(()),
            _ => {
                self.file_for(key)?.map(|file| self.objects.delete(&file)).transpose()?;
                self.note(key, None)
            }
        }
    }

    fn list_objects(&self, folder: &str, visit: &mut Visitor<'_>) -> Result<()> {
        if Key::of(folder) == Key::Work {
            return self.work.as_ref().map_or(Ok(()), |it| it.list_objects(folder, visit));
        }
        let state = lock(&self.state);
        if state.spool.is_some() {
            return Err(Error::io("list", self.location())(io::Error::from(ErrorKind::Unsupported)));
        }
        let changes: BTreeMap<_, _> =
            below(&state.changes, folder).map(|(key, it)| (key.clone(), it.clone())).collect();
        let base = state.base.clone();
        drop(state);
        let mut show = |key: &str, payload: &ChunkPayload| {
            // A repository never changes a file, so a name is a tag. It keeps no time for a chunk.
            let tag = match payload {
                ChunkPayload::Ref(it) => Some(format!("{}+{}", it.id, it.offset)),
                ChunkPayload::Inline(bytes) => Some(blake3::hash(bytes).to_string()),
                _ => None,
            };
            visit(&Listed { key, bytes: payload.length(), modified: Some(UNIX_EPOCH), tag: tag.as_deref() })
        };
        let mut staged = changes.iter().filter_map(|(key, payload)| Some((key, payload.as_ref()?)));
        if let (ControlFlow::Continue(()), Some(base)) =
            (staged.try_for_each(|(key, it)| show(key, it)), base)
        {
            let _ = base.list(folder, &mut |key, payload| {
                Ok(if changes.contains_key(key) { ControlFlow::Continue(()) } else { show(key, payload) })
            })?;
        }
        Ok(())
    }

    /// Only the folders of groups and arrays count.
    fn folders(&self, folder: &str) -> Result<Vec<String>> {
        if Key::of(folder) == Key::Work {
            return self.work.as_ref().map_or(Ok(Vec::new()), |it| it.folders(folder));
        }
        let state = lock(&self.state);
        let staged = below(&state.changes, folder).filter(|(_, it)| it.is_some()).map(|it| it.0);
        let stored = state.base.iter().flat_map(|it| below(&it.files, folder)).map(|it| it.0);
        let documents = stored
            .filter(|it| !state.changes.contains_key(*it))
            .chain(staged)
            .filter(|it| Key::of(it) == Key::Document);
        let names =
            documents.filter_map(|key| Some(key[folder.len()..].trim_start_matches('/').split_once('/')?.0));
        Ok(names.collect::<BTreeSet<_>>().into_iter().map(str::to_owned).collect())
    }

    fn snapshot(&self) -> Option<String> {
        Some(self.contents().map(|it| it.id.to_string()).unwrap_or_default())
    }

    fn sync(&self) -> Result<()> {
        self.objects.sync()
    }

    fn buffer_bytes(&self) -> u64 {
        self.objects.buffer_bytes()
    }

    fn concurrency(&self) -> usize {
        self.objects.concurrency()
    }

    fn is_remote(&self) -> bool {
        self.objects.is_remote() || self.has_remote_containers()
    }
}

/// Streams a chunk, a shard or a sidecar into its file, or collects a document.
struct Writer {
    view: View,
    key: String,
    file: Option<Box<dyn ObjectWriter>>,
    document: Vec<u8>,
    length: u64,
}

impl ObjectWriter for Writer {
    fn limit_to(&mut self, most_bytes: u64) {
        self.file.iter_mut().for_each(|it| it.limit_to(most_bytes));
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.length += bytes.len() as u64;
        match &mut self.file {
            Some(file) => file.append(bytes)?,
            None => self.document.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.file.iter_mut().try_for_each(|it| it.flush())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        let Self { view, key, file, document, length } = *self;
        match file {
            Some(file) => file.finish().and_then(|()| view.note_written(&key, length)),
            None => view.note(&key, Some(ChunkPayload::Inline(document.into()))),
        }
    }
}
