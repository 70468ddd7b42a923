//! Stores in buckets and on web servers, through the object_store crate.
//!
//! Each call blocks its thread until the server has answered, so what it reports as written is written. Waits
//! overlap because the engine runs more threads than cores, and because the `_many` calls make their requests
//! at once.

mod address;
mod answer;
mod aws;
mod client;
mod conditional;
mod connect;
mod download;
mod failure;
mod keyring;
mod options;
mod pinned;
mod read;
mod settings;
mod transport;
mod upload;
mod web;

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use address::{Address, Service};
pub use address::{is_url, redact};
use answer::UNKNOWN_SIZE;
use bytes::Bytes;
use client::{Client, unless_absent};
pub use failure::may_hide_absence;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::list::PaginatedListOptions;
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta, ObjectStoreExt};
pub use options::RemoteOptions;
pub use pinned::{Pinned, Probe};
pub use transport::{Traffic, TrafficMeter};
pub use upload::part_bytes;
use upload::{BACKGROUND_PARTS, PART_BYTES, Upload};

use super::{ByteRange, Guard, Listed, ObjectWriter, Store, Tagged, Version, Visitor};
use crate::lock;
use crate::model::split_path;
use crate::{Error, Result};

/// The memory that a process takes for the network, besides each unfinished object's buffer: parts on their
/// way, the buffers of connections, and the code.
pub const NETWORK_BYTES: u64 = (BACKGROUND_PARTS * PART_BYTES) as u64 + (24 << 20);

/// How many buckets and servers keep their connections while none of their URLs is open.
const MOST_IDLE_CLIENTS: usize = 4;

/// Opens URLs. They share their cookies, and those in one bucket their connections.
pub struct Connector {
    options: RemoteOptions,
    session: Arc<web::Session>,
    /// The one that was used last comes first.
    recent: Mutex<VecDeque<Arc<Client>>>,
}

impl Connector {
    /// A connector that has no connections yet.
    pub fn new(options: RemoteOptions) -> Self {
        Self { options, session: Arc::default(), recent: Mutex::default() }
    }

    /// The store at `url`. Makes no request.
    pub fn open(&self, url: &str) -> Result<RemoteStore> {
        let (address, mut recent) = (Address::parse(url)?, lock(&self.recent));
        let known = recent.iter().position(|it| it.root == address.root).and_then(|at| recent.remove(at));
        let client = known.map_or_else(|| Client::new(&address, &self.options, &self.session), Ok)?;
        recent.push_front(client.clone());
        recent.truncate(MOST_IDLE_CLIENTS);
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
                let bucket = self.client.bucket_each_time()?;
                let attempt = || bucket().list_paginated(prefix.as_deref(), options.clone());
                Ok(self.client.request(attempt).await.map_err(|failure| match self.client.root.service {
                    Service::S3 if failure.code() == "AccessDenied" => {
                        failure.adding(", and listing needs the permission s3:ListBucket")
                    }
                    _ => failure,
                })?)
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

    fn get_many_sparse(
        &self,
        requests: &[(String, ByteRange)],
        is_known_absent: &dyn Fn(&str) -> Result<bool>,
    ) -> Result<Vec<Option<Tagged>>> {
        let settle = |((key, _), found): (&(String, ByteRange), Result<_>)| match found {
            Err(error) if may_hide_absence(&error) && is_known_absent(key)? => Ok(None),
            other => other,
        };
        requests.iter().zip(self.fetch_each(requests)?).map(settle).collect()
    }

    fn size(&self, key: &str) -> Result<Option<u64>> {
        self.run("read", key, async { Ok(self.head(&self.path(key)?).await?.map(|it| it.size)) })
    }

    fn put(&self, key: &str, bytes: &[u8]) -> Result<()> {
        if bytes.len() <= PART_BYTES {
            return self.run("write", key, self.send(key, || Bytes::copy_from_slice(bytes)));
        }
        let mut upload = self.create(key)?;
        upload.limit_to(bytes.len() as u64);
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
