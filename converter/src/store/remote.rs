//! Stores in buckets and on web servers, through the object_store crate.
//!
//! Each call blocks its thread until the server has answered, so what it reports as written is written. Waits
//! overlap because the engine runs more threads than cores, and because the `_many` calls make their requests
//! at once.

mod address;
mod client;
mod conditional;
mod connect;
mod download;
mod failure;
mod options;
mod upload;

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use address::{Address, Service};
pub use address::{is_url, redact};
use bytes::Bytes;
use client::{Client, unless_absent};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::list::PaginatedListOptions;
use object_store::path::Path;
use object_store::{GetOptions, GetRange, ListResult, ObjectMeta, ObjectStoreExt};
pub use options::RemoteOptions;
use upload::{BACKGROUND_PARTS, PART_BYTES, Upload};

use super::{ByteRange, Guard, Listed, ObjectWriter, Store, Tagged, Version, Visitor};
use crate::lock;
use crate::model::split_path;
use crate::{Error, Result};

/// The memory that a process takes for the network, besides each unfinished object's buffer: parts on their
/// way, the buffers of connections, and the code.
pub const NETWORK_BYTES: u64 = (BACKGROUND_PARTS * PART_BYTES) as u64 + (24 << 20);

/// Opens URLs. Those that follow each other in one bucket share their connections.
pub struct Connector {
    options: RemoteOptions,
    latest: Mutex<Option<Arc<Client>>>,
}

impl Connector {
    /// A connector that has no connections yet.
    pub fn new(options: RemoteOptions) -> Self {
        Self { options, latest: Mutex::default() }
    }

    /// The store at `url`. Makes no request.
    pub fn open(&self, url: &str) -> Result<RemoteStore> {
        let (address, mut latest) = (Address::parse(url)?, lock(&self.latest));
        let shared = latest.take().filter(|client| client.root == address.root);
        let client = shared.map_or_else(|| Client::new(&address, &self.options), Ok)?;
        *latest = Some(client.clone());
        Ok(RemoteStore { client, prefix: address.path, location: address.shown, guard: None })
    }
}

/// The objects below a URL.
#[derive(Clone)]
pub struct RemoteStore {
    client: Arc<Client>,
    prefix: String,
    location: String,
    guard: Option<Guard>,
}

/// Azure quotes an entity tag in an answer, but not in a listing.
fn bare(tag: &str) -> &str {
    tag.trim_matches('"')
}

fn joined(folder: &str, key: &str) -> String {
    let slash = if folder.is_empty() || key.is_empty() { "" } else { "/" };
    format!("{folder}{slash}{key}")
}

impl RemoteStore {
    /// Whether the store can be listed and written, as one on a web server cannot.
    pub fn is_bucket(&self) -> bool {
        self.client.bucket().is_ok()
    }

    /// Where the store lies in its bucket.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// The query of its URL, if that is an Azure signature.
    pub fn signature(&self) -> Option<&str> {
        self.client.root.signature.as_deref()
    }

    /// The names of the objects and of the folders directly inside `folder`.
    pub fn entries(&self, folder: &str) -> Result<(Vec<String>, BTreeSet<String>)> {
        let (mut objects, mut folders) = (Vec::new(), BTreeSet::new());
        self.visit_pages(folder, true, &mut |page| {
            let name = |path: &Path| path.filename().map(str::to_owned);
            objects.extend(page.objects.iter().filter_map(|it| name(&it.location)));
            folders.extend(page.common_prefixes.iter().filter_map(name));
            ControlFlow::Continue(())
        })?;
        Ok((objects, folders))
    }

    fn url(&self, key: &str) -> String {
        joined(&self.location, key)
    }

    /// `Path::from` would escape some characters, and other readers would not find the object.
    fn path(&self, key: &str) -> io::Result<Path> {
        Path::parse(joined(&self.prefix, key)).map_err(io::Error::other)
    }

    fn key<'a>(&self, path: &'a Path) -> &'a str {
        path.as_ref().get(self.prefix.len()..).unwrap_or_default().trim_start_matches('/')
    }

    fn listed<'a>(&self, object: &'a ObjectMeta) -> Listed<'a> {
        // object_store dates an object of unknown age to 1970.
        let modified = (object.last_modified.timestamp() != 0).then(|| object.last_modified.into());
        let (key, tag) = (self.key(&object.location), object.e_tag.as_deref().map(bare));
        Listed { key, bytes: object.size, modified, tag }
    }

    fn run<T>(
        &self,
        action: &'static str,
        key: &str,
        work: impl Future<Output = io::Result<T>>,
    ) -> Result<T> {
        self.client.runtime.block_on(work).map_err(|cause| Error::io(action, self.url(key))(cause))
    }

    /// Does `work` for each item at once. Gives the results in order, or the first error.
    fn run_all<'a, I, T, F: Future<Output = io::Result<T>>>(
        &self,
        action: &'static str,
        items: &'a [(String, I)],
        work: impl Fn(&'a str, &'a I) -> F,
    ) -> Result<Vec<T>> {
        let one = |(key, item): &'a (String, I)| {
            let work = work(key, item);
            async move { work.await.map_err(|cause| Error::io(action, self.url(key))(cause)) }
        };
        let all = stream::iter(items).map(one).buffered(self.client.most_requests);
        self.client.runtime.block_on(all.try_collect())
    }

    async fn head(&self, path: &Path) -> io::Result<Option<ObjectMeta>> {
        Ok(unless_absent(self.client.request(|| self.client.objects().head(path)).await)?)
    }

    async fn fetch(&self, key: &str, part: &ByteRange) -> io::Result<Option<Tagged>> {
        let path = self.path(key)?;
        let (range, length) = match part {
            ByteRange::Whole => (None, None),
            ByteRange::Range(range) if !range.is_empty() => {
                (Some(range.clone().into()), Some(range.end - range.start))
            }
            ByteRange::Suffix(length @ 1..) if self.client.root.service != Service::Azure => {
                (Some(GetRange::Suffix(*length)), Some(*length))
            }
            // No server has empty ranges, and Azure has no suffixes.
            _ => {
                let Some(object) = self.head(&path).await? else { return Ok(None) };
                let range = part.within(object.size)?;
                if range.is_empty() {
                    return Ok(Some((Vec::new(), self.listed(&object).tag.map(str::to_owned))));
                }
                (Some(range.clone().into()), Some(range.end - range.start))
            }
        };
        let attempt = || async {
            let answer =
                self.client.objects().get_opts(&path, GetOptions::new().with_range(range.clone())).await?;
            let (mut bytes, tag) = (Vec::new(), answer.meta.e_tag.as_deref().map(|it| bare(it).to_owned()));
            // The length is only the server's claim, so a failure here is left to show later.
            let _ = bytes.try_reserve_exact((answer.range.end - answer.range.start) as usize);
            let mut body = answer.into_stream();
            while let Some(piece) = body.try_next().await? {
                bytes.extend_from_slice(&piece);
            }
            Ok((bytes, tag))
        };
        let found = unless_absent(self.client.request(attempt).await)?;
        if found.as_ref().zip(length).is_some_and(|((bytes, _), length)| bytes.len() as u64 != length) {
            return Err(io::Error::new(ErrorKind::UnexpectedEof, "the object is cut off"));
        }
        Ok(found)
    }

    /// `bytes` is called once the request has its turn, so that waiting ones hold no copy.
    async fn send(&self, key: &str, bytes: impl Fn() -> Bytes) -> io::Result<()> {
        let path = self.client.bucket().and(self.path(key))?;
        self.write(|| self.client.objects().put(&path, bytes().into())).await?;
        Ok(())
    }

    fn visit_pages(
        &self,
        folder: &str,
        is_shallow: bool,
        visit: &mut dyn FnMut(ListResult) -> ControlFlow<()>,
    ) -> Result<()> {
        let own = joined(&self.prefix, folder);
        let prefix = (!own.is_empty()).then(|| format!("{own}/"));
        let mut options =
            PaginatedListOptions { delimiter: is_shallow.then(|| "/".into()), ..Default::default() };
        loop {
            let mut page = self.run("list", folder, async {
                let bucket = self.client.bucket()?;
                Ok(self.client.request(|| bucket.list_paginated(prefix.as_deref(), options.clone())).await?)
            })?;
            // Some tools mark a folder with an empty object of its name and a slash.
            let keys: Vec<_> = page.result.objects.iter().map(|it| it.location.clone()).collect();
            let mut following = keys.iter().skip(1);
            page.result.objects.retain(|it| {
                let is_parent = following.next().is_some_and(|next| next.prefix_matches(&it.location));
                it.location.as_ref() != own && !(it.size == 0 && is_parent)
            });
            options.page_token = page.page_token.filter(|token| !token.is_empty());
            if visit(page.result).is_break() || options.page_token.is_none() {
                return Ok(());
            }
        }
    }
}

impl Store for RemoteStore {
    fn location(&self) -> String {
        self.location.clone()
    }

    fn get(&self, key: &str, part: ByteRange) -> Result<Option<Vec<u8>>> {
        Ok(self.run("read", key, self.fetch(key, &part))?.map(|(bytes, _)| bytes))
    }

    fn get_many(&self, requests: &[(String, ByteRange)]) -> Result<Vec<Option<Vec<u8>>>> {
        Ok(self.get_many_tagged(requests)?.into_iter().map(|found| Some(found?.0)).collect())
    }

    fn get_many_tagged(&self, requests: &[(String, ByteRange)]) -> Result<Vec<Option<Tagged>>> {
        self.run_all("read", requests, |key, part| self.fetch(key, part))
    }

    fn size(&self, key: &str) -> Result<Option<u64>> {
        self.run("read", key, async { Ok(self.head(&self.path(key)?).await?.map(|it| it.size)) })
    }

    fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        if bytes.len() <= PART_BYTES {
            return self.run("write", key, self.send(key, || Bytes::copy_from_slice(bytes)));
        }
        let mut upload = self.create(key)?;
        upload.append(bytes)?;
        upload.finish()
    }

    fn put_many(&self, objects: &[(String, &[u8])]) -> Result<()> {
        if objects.iter().any(|(_, bytes)| bytes.len() > PART_BYTES) {
            return objects.iter().try_for_each(|(key, bytes)| self.put(key, bytes));
        }
        self.run_all("write", objects, |key, bytes| self.send(key, || Bytes::copy_from_slice(bytes)))
            .map(drop)
    }

    fn get_versioned(&self, key: &str) -> Result<Option<(Vec<u8>, Version)>> {
        self.run("read", key, self.fetch_versioned(key))
    }

    fn put_if(&self, key: &str, bytes: &[u8], expected: Option<&Version>) -> Result<Option<Version>> {
        self.run("write", key, self.send_if(key, bytes, expected))
    }

    fn create(&self, key: &str) -> Result<Box<dyn ObjectWriter>> {
        Ok(Box::new(Upload::new(self.clone(), key)))
    }

    fn abort_uploads(&self) -> Result<()> {
        upload::abort_noted(self)
    }

    fn delete(&self, key: &str) -> Result<()> {
        self.run("remove", key, async {
            let path = self.client.bucket().and(self.path(key))?;
            unless_absent(self.write(|| self.client.objects().delete(&path)).await)?;
            Ok(())
        })
    }

    fn list_objects(&self, folder: &str, visit: &mut Visitor<'_>) -> Result<()> {
        self.visit_pages(folder, false, &mut |page| {
            page.objects.iter().try_for_each(|it| visit(&self.listed(it)))
        })
    }

    fn parent(&self) -> Option<(Arc<dyn Store>, String)> {
        let (prefix, name) = Some(split_path(&self.prefix)).filter(|(_, name)| !name.is_empty())?;
        let location = self.location.trim_end_matches('/').rsplit_once('/')?.0.into();
        Some((Arc::new(Self { prefix: prefix.into(), location, ..self.clone() }), name.into()))
    }

    fn guarding_attempts(&self, guard: &Guard) -> Option<Arc<dyn Store>> {
        Some(Arc::new(Self { guard: Some(guard.clone()), ..self.clone() }))
    }

    fn folders(&self, folder: &str) -> Result<Vec<String>> {
        Ok(self.entries(folder)?.1.into_iter().collect())
    }

    /// What a server has acknowledged is durable.
    fn sync(&self) -> Result<()> {
        Ok(())
    }

    fn buffer_bytes(&self) -> u64 {
        PART_BYTES as u64
    }

    fn concurrency(&self) -> usize {
        self.client.most_requests
    }

    fn is_remote(&self) -> bool {
        true
    }
}
