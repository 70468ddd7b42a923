//! The pages of one array, of which a few are in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use indexmap::IndexMap;

use super::format::{self, Entry, Index, Page, page_key, page_of};
use super::{HashKind, Overlay};
use crate::Result;
use crate::codec::hash::Digest;
use crate::lock;
use crate::store::{ByteRange, Store};

/// What the pages in memory may take, unless one is larger.
pub const CACHE_BYTES: u64 = 2 << 20;

/// A changed page can be written at any time, because nothing refers to it until the head does.
pub struct Pages {
    store: Arc<dyn Store>,
    path: String,
    hash: HashKind,
    pub shape: Vec<u64>,
    /// Takes the pages that are written, and is asked first for those that are read.
    pub overlay: Option<Arc<Overlay>>,
    capacity: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    written: BTreeMap<Index, Digest>,
    /// Whether each has changed since it was written. The least recently used comes first.
    cache: IndexMap<Index, (Arc<Page>, bool)>,
    /// The keys of pages that were replaced.
    superseded: BTreeSet<String>,
}

fn position(page: &Page, object: &[u64]) -> Result<usize, usize> {
    page.binary_search_by(|entry| entry.index[..].cmp(object))
}

impl Pages {
    /// The pages that `head` names or holds, of `page_bytes` each.
    pub fn new(store: Arc<dyn Store>, path: &str, head: &mut format::Head, page_bytes: u64) -> Self {
        let mut state =
            State { written: std::mem::take(&mut head.pages).into_iter().collect(), ..State::default() };
        if !head.objects.is_empty() {
            state
                .cache
                .insert(vec![0; head.page_shape.len()], (Arc::new(std::mem::take(&mut head.objects)), true));
        }
        let (shape, capacity) = (head.page_shape.clone(), (CACHE_BYTES / page_bytes).max(1) as usize);
        Self {
            store,
            path: path.to_owned(),
            hash: head.hash,
            shape,
            overlay: None,
            capacity,
            state: Mutex::new(state),
        }
    }

    /// Every page that has any object, with its hash if it is in a file as it stands.
    pub fn list(&self) -> BTreeMap<Index, Option<Digest>> {
        let state = lock(&self.state);
        let written = state.written.iter().map(|(index, digest)| (index.clone(), Some(*digest)));
        written
            .chain(state.cache.iter().filter(|(_, it)| it.1).map(|(index, _)| (index.clone(), None)))
            .collect()
    }

    /// The keys of the pages that are in files.
    pub fn keys(&self) -> BTreeSet<String> {
        lock(&self.state).written.iter().map(|(index, digest)| page_key(&self.path, index, digest)).collect()
    }

    fn fetch(&self, index: &[u64], digest: &Digest) -> Result<Page> {
        let key = page_key(&self.path, index, digest);
        let unusable = |problem| {
            format::unusable(&*self.store, &key, format_args!("this page of the manifest is {problem}"))
        };
        let bytes = match &self.overlay {
            Some(overlay) => overlay.get(&*self.store, &key)?,
            None => self.store.get(&key, ByteRange::Whole)?,
        };
        let bytes = bytes.ok_or_else(|| unusable("missing"))?;
        let page =
            (self.hash.digest(&bytes) == *digest).then(|| serde_json::from_slice(&bytes).ok()).flatten();
        page.filter(|page| is_sound(page, index, &self.shape)).ok_or_else(|| unusable("damaged"))
    }

    fn write(&self, index: &[u64], page: &Page) -> Result<Option<Digest>> {
        if page.is_empty() {
            return Ok(None);
        }
        let bytes = format::encode(page)?;
        let digest = self.hash.digest(&bytes);
        let key = page_key(&self.path, index, &digest);
        match &self.overlay {
            Some(overlay) => overlay.put(&key, &bytes)?,
            None => self.store.put(&key, &bytes)?,
        }
        Ok(Some(digest))
    }

    fn note_written(&self, state: &mut State, index: &[u64], digest: Option<Digest>) {
        let old = match digest {
            Some(digest) => state.written.insert(index.to_vec(), digest),
            None => state.written.remove(index),
        };
        state.superseded.extend(old.map(|old| page_key(&self.path, index, &old)));
    }

    /// Writes out and forgets pages until `kept` are left.
    fn shrink(&self, state: &mut State, kept: usize) -> Result<()> {
        while state.cache.len() > kept
            && let Some((index, (page, is_changed))) = state.cache.first()
        {
            if *is_changed {
                let (index, digest) = (index.clone(), self.write(index, page)?);
                self.note_written(state, &index, digest);
            }
            state.cache.shift_remove_index(0);
        }
        Ok(())
    }

    fn load<'a>(&self, state: &'a mut State, index: &[u64]) -> Result<&'a mut (Arc<Page>, bool)> {
        let cached = match state.cache.shift_remove(index) {
            Some(cached) => cached,
            None => {
                self.shrink(state, self.capacity - 1)?;
                let page = state.written.get(index).map(|digest| self.fetch(index, digest)).transpose()?;
                (Arc::new(page.unwrap_or_default()), false)
            }
        };
        Ok(state.cache.entry(index.to_vec()).or_insert(cached))
    }

    /// One page. Reading alone never writes to the store.
    pub fn get(&self, index: &[u64]) -> Result<Arc<Page>> {
        let mut state = lock(&self.state);
        if !state.written.contains_key(index) && !state.cache.contains_key(index) {
            return Ok(Arc::default());
        }
        Ok(self.load(&mut state, index)?.0.clone())
    }

    /// The same for a caller that keeps it. Threads do not wait for each other.
    pub fn get_uncached(&self, index: &[u64]) -> Result<Arc<Page>> {
        let state = lock(&self.state);
        if let Some((page, _)) = state.cache.get(index) {
            return Ok(page.clone());
        }
        let digest = state.written.get(index).copied();
        drop(state);
        Ok(Arc::new(digest.map(|digest| self.fetch(index, &digest)).transpose()?.unwrap_or_default()))
    }

    /// Reads the entry of an object, if it exists.
    pub fn with_entry<T>(&self, object: &[u64], read: impl FnOnce(Option<&Entry>) -> T) -> Result<T> {
        let page = self.get(&page_of(object, &self.shape))?;
        Ok(read(position(&page, object).ok().map(|at| &page[at])))
    }

    pub fn set(&self, object: &[u64], entry: Option<Entry>) -> Result<()> {
        let mut state = lock(&self.state);
        let (page, is_changed) = self.load(&mut state, &page_of(object, &self.shape))?;
        match (position(page, object), entry) {
            (Ok(at), Some(entry)) if page[at] != entry => Arc::make_mut(page)[at] = entry,
            (Ok(at), None) => drop(Arc::make_mut(page).remove(at)),
            (Err(at), Some(entry)) => Arc::make_mut(page).insert(at, entry),
            _ => return Ok(()),
        }
        *is_changed = true;
        Ok(())
    }

    /// Adds a whole page that is new, and counts its objects. Threads do not wait for each other.
    pub fn add(&self, index: &[u64], mut page: Page, is_only: bool) -> Result<u64> {
        page.sort_by(|a, b| a.index.cmp(&b.index));
        page.dedup_by(|a, b| a.index == b.index);
        let count = page.len() as u64;
        if is_only {
            lock(&self.state).cache.insert(index.to_vec(), (Arc::new(page), true));
        } else {
            let digest = self.write(index, &page)?;
            self.note_written(&mut lock(&self.state), index, digest);
        }
        Ok(count)
    }

    /// Takes another page shape, unless that would move pages that are in files.
    pub fn reshape(&mut self, shape: Vec<u64>) -> Result<()> {
        if shape == self.shape || !lock(&self.state).written.is_empty() {
            return Ok(());
        }
        self.shape = shape;
        let pages = std::mem::take(&mut lock(&self.state).cache);
        let mut entries = pages.values().flat_map(|(page, _)| page.iter());
        entries.try_for_each(|entry| self.set(&entry.index, Some(entry.clone())))
    }

    /// Writes what has changed, and puts into `head` the names of the pages, or the only page itself.
    pub fn settle(&self, head: &mut format::Head, has_one_page: bool) -> Result<()> {
        let (first, mut state) = (vec![0; self.shape.len()], lock(&self.state));
        head.page_shape.clone_from(&self.shape);
        if has_one_page
            && state.written.is_empty()
            && state.cache.iter().all(|it| *it.0 == first || it.1.0.is_empty())
        {
            head.objects = state.cache.get(&first).map(|(page, _)| Page::clone(page)).unwrap_or_default();
        } else {
            self.shrink(&mut state, 0)?;
            head.pages = state.written.clone().into_iter().collect();
        }
        Ok(())
    }

    /// The keys of the files that are no longer needed.
    pub fn take_superseded(&self) -> Vec<String> {
        let superseded = std::mem::take(&mut lock(&self.state).superseded);
        if superseded.is_empty() {
            Vec::new()
        } else {
            superseded.difference(&self.keys()).cloned().collect()
        }
    }
}

/// Whether `page` is sorted, and holds only objects that belong in it.
pub fn is_sound(page: &Page, index: &[u64], shape: &[u64]) -> bool {
    page.is_sorted_by(|a, b| a.index < b.index)
        && page.iter().all(|entry| entry.index.len() == shape.len() && page_of(&entry.index, shape) == index)
}
