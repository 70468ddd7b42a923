//! Virtual chunks. Our [`Resolver`] reads them, never the crate, so they have the limits and checks of all references.
//!
//! Icechunk keeps a file's time in whole seconds, and not its size. So our commits also have a sidecar that lists
//! each file as it was. A commit by another tool lacks that, and Icechunk's own check is then all there is.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::SystemTime;

use icechunk::config::{HttpConfig, S3Options};
use icechunk::format::SnapshotId;
use icechunk::format::format_constants::SpecVersionBin;
use icechunk::format::manifest::{
    Checksum, ChunkPayload, SecondsSinceEpoch, VirtualChunkLocation, VirtualChunkRef,
};
use icechunk::format::repo_info::RepoInfo;
use icechunk::virtual_chunks::VirtualChunkContainer;
use icechunk::{ObjectStoreConfig, RepositoryConfig};
use icechunk_types::ETag;
use icechunk_types::error::ICResultCtxExt;

use super::view::Found;
use super::{Contents, Repository, View};
use crate::error::Place;
use crate::store::references::{escaped, is_web, unescaped};
use crate::store::{
    Allowed, ByteRange, FileVersion, Reference, ReferencedFile, RemoteOptions, Resolver, Store, is_url,
};
use crate::{Error, Result, lock};

const SIDECAR: &str = ".zarrsmith-referenced.json";

/// By location.
type Files = BTreeMap<String, Arc<ReferencedFile>>;

/// The files that a view's virtual chunks point into.
#[derive(Default)]
pub(super) struct Referenced {
    /// Those of the chunks that are staged.
    staged: Files,
    /// The sidecar of the snapshot with this id, once it has been read.
    recorded: Option<(SnapshotId, Arc<Files>)>,
}

/// The URL under which Icechunk knows the file at `location`.
fn url_of(location: &str) -> String {
    match location.split_once("://").filter(|_| is_url(location)) {
        _ if is_web(location) => location.into(),
        Some((scheme, rest)) => format!("{scheme}://{}", escaped(rest)),
        None => format!("file://{}", escaped(location)),
    }
}

/// The reverse of [`url_of`].
fn location_of(url: &str) -> String {
    let plain = url.split(['?', '#']).next().unwrap_or(url);
    if is_web(url) { url.into() } else { unescaped(plain.strip_prefix("file://").unwrap_or(plain)) }
}

/// What Icechunk's readers are to check.
fn checksum_of(file: &ReferencedFile) -> Option<Checksum> {
    let not_after = |seconds: i64| Some(Checksum::LastModified(SecondsSinceEpoch(seconds.try_into().ok()?)));
    match file.version.as_ref()? {
        FileVersion::Modified(seconds, nanoseconds) => not_after(seconds + i64::from(*nanoseconds > 0)),
        FileVersion::NotAfter(seconds) => not_after((*seconds).into()),
        FileVersion::Tag(tag) if !is_web(&file.location) => Some(Checksum::ETag(ETag(tag.clone()))),
        // Icechunk sends a tag without its quotes, which web servers do not take for the same.
        FileVersion::Tag(_) | FileVersion::Served(_) => {
            not_after(i64::try_from(SystemTime::UNIX_EPOCH.elapsed().ok()?.as_secs()).ok()? + 1)
        }
    }
}

/// The start of `url` up to its first folder, and with the slash after that: a bucket, a server or a top folder.
fn top_of(url: &str) -> &str {
    let slashes = if url.starts_with("file:") { 3 } else { 2 };
    url.match_indices('/').nth(slashes).map_or(url, |(at, _)| &url[..=at])
}

/// The prefixes of the containers that the files at `locations` need, besides the `existing` ones. Every reader has
/// to authorise each, so a new one also covers its existing neighbours, and the next folder of the archive needs none.
pub fn new_prefixes<'a>(
    existing: &[String],
    locations: impl Iterator<Item = &'a String>,
) -> Result<Vec<String>> {
    let mut by_top = BTreeMap::<String, String>::new();
    for location in locations {
        let url = url_of(location);
        if !(is_web(&url) || url.starts_with("s3://") || url.starts_with("file://")) || top_of(&url) == url {
            let problem =
                "zarrsmith's Icechunk references point only into a folder on disk, to S3 and to the web";
            let remedy =
                "Name the file by its web address with --virtual-prefix, or write kerchunk references.";
            return Err(Error::Usage(format!("{problem}. {remedy}")).about(location));
        }
        if !existing.iter().any(|it| url.starts_with(it)) {
            let common = by_top.entry(top_of(&url).into()).or_insert_with(|| url.clone());
            for other in existing.iter().filter(|it| top_of(it) == top_of(&url)).chain([&url]) {
                let shared = common.bytes().zip(other.bytes()).take_while(|(a, b)| a == b).count();
                common.truncate(
                    common.as_bytes()[..shared].iter().rposition(|it| *it == b'/').map_or(0, |at| at + 1),
                );
            }
        }
    }
    Ok(by_top.into_values().collect())
}

/// The container for the files below `prefix`, which we reach with the options `remote`.
fn container(prefix: String, remote: &RemoteOptions) -> Result<VirtualChunkContainer> {
    let store = if is_web(&prefix) {
        ObjectStoreConfig::Http(HttpConfig::default())
    } else if prefix.starts_with("file:") {
        ObjectStoreConfig::LocalFileSystem(location_of(&prefix).into())
    } else {
        let (endpoint, region) = remote.s3_server();
        let options = S3Options::default().with_region(region).with_anonymous(remote.anonymous);
        match endpoint {
            Some(url) => ObjectStoreConfig::S3Compatible(
                options
                    .with_allow_http(url.starts_with("http:"))
                    .with_force_path_style(true)
                    .with_endpoint_url(url),
            ),
            None => ObjectStoreConfig::S3(options),
        }
    };
    let refused = Place::file(&prefix);
    VirtualChunkContainer::new(prefix, store)
        .map_err(|it| refused.error(it, "Write kerchunk references instead."))
}

impl Repository {
    /// Has `resolver` read the virtual chunks. Only the first call counts.
    pub fn follow(&self, resolver: Resolver) {
        let _ = self.resolver.set(resolver);
    }

    /// Unless one was given, it reaches only the folder that holds the repository.
    fn resolver(&self) -> Result<&Resolver> {
        if let Some(resolver) = self.resolver.get() {
            return Ok(resolver);
        }
        let default = Resolver::new(&self.location(), &Allowed::default(), &RemoteOptions::default())?;
        Ok(self.resolver.get_or_init(|| default))
    }

    /// Those of its virtual chunk containers, as it was opened.
    pub fn prefixes(&self) -> Vec<String> {
        let containers = self.inner.config().virtual_chunk_containers();
        containers.map(|it| it.url_prefix().to_owned()).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Adds to its saved settings the containers that readers need for `files`.
    fn add_containers(&self, files: &Files) -> Result<()> {
        let prefixes = new_prefixes(&self.prefixes(), files.keys())?.into_iter();
        let remote = self.resolver()?.remote();
        let new = prefixes.map(|it| container(it, remote)).collect::<Result<Vec<_>>>()?;
        if new.is_empty() {
            return Ok(());
        }
        // The saved settings are extended, since those in use also hold the defaults of our own storage.
        let extended = |saved: Option<RepositoryConfig>| {
            let mut config = saved.unwrap_or_default();
            let all = config.virtual_chunk_containers.get_or_insert_default();
            new.iter().for_each(|it| _ = all.entry(it.url_prefix().into()).or_insert_with(|| it.clone()));
            config
        };
        let (assets, format, config) =
            (self.inner.asset_manager(), self.inner.spec_version(), self.inner.config());
        if format == SpecVersionBin::V1 {
            let (saved, version) = self.run(assets.fetch_config())?.unzip();
            let version = version.unwrap_or_else(icechunk::storage::VersionInfo::for_creation);
            let problem = "another writer has changed the repository's settings";
            let stored = self.run(assets.try_update_config(&extended(saved), &version, None))?;
            return stored
                .map(drop)
                .ok_or_else(|| Place::file(self.location()).error(problem, "Run the command again."));
        }
        let update = |info: Arc<RepoInfo>, backup: &str, _| {
            let new = extended(info.config().inject()?);
            info.set_config(format, &new, backup, config.num_updates_per_repo_info_file())
                .map(Arc::new)
                .inject()
        };
        self.run(assets.update_repo_info(config.repo_update_retries().retries(), update)).map(drop)
    }

    /// `location` with the prefix of a container in place of its name.
    fn absolute_url(&self, location: &VirtualChunkLocation) -> String {
        let named = location.parse_vcc().and_then(|(name, path)| {
            let mut containers = self.inner.config().virtual_chunk_containers();
            Some(format!("{}{path}", containers.find(|it| it.name() == Some(name))?.url_prefix()))
        });
        named.unwrap_or_else(|| location.url().to_owned())
    }
}

impl View {
    pub(super) fn stage_references(&self, references: &[(String, Reference)]) -> Result<()> {
        for (key, Reference { file, range }) in references {
            let refused = |problem: &dyn std::fmt::Display| {
                let problem = format_args!("Icechunk cannot point to it: {problem}");
                Place::file(&file.location).error(problem, "Write kerchunk references instead.")
            };
            let range = range.clone().or(file.bytes.map(|it| 0..it));
            let range = range.ok_or_else(|| refused(&"the reference has no length"))?;
            let location =
                VirtualChunkLocation::from_url(&url_of(&file.location)).map_err(|it| refused(&it.kind))?;
            let (offset, length, checksum) = (range.start, range.end - range.start, checksum_of(file));
            self.note(
                key,
                Some(ChunkPayload::Virtual(VirtualChunkRef { location, offset, length, checksum })),
            )?;
            let staged = &mut lock(&self.state).referenced.staged;
            if !staged.contains_key(&file.location) {
                staged.insert(file.location.clone(), file.clone());
            }
        }
        Ok(())
    }

    /// What the sidecar of the snapshot lists.
    fn recorded(&self) -> Result<Arc<Files>> {
        let Some(id) = self.contents().map(|it| it.id.clone()) else { return Ok(Arc::default()) };
        if let Some((_, files)) = lock(&self.state).referenced.recorded.as_ref().filter(|it| it.0 == id) {
            return Ok(files.clone());
        }
        let listed =
            self.get(SIDECAR, ByteRange::Whole)?.map(|it| serde_json::from_slice::<Vec<ReferencedFile>>(&it));
        let listed = listed
            .transpose()
            .map_err(|it| Place::file(self.location()).damaged(format_args!("{SIDECAR}: {it}")))?;
        let files: Arc<Files> =
            Arc::new(listed.into_iter().flatten().map(|it| (it.location.clone(), Arc::new(it))).collect());
        lock(&self.state).referenced.recorded = Some((id, files.clone()));
        Ok(files)
    }

    fn base(&self) -> Result<Arc<Contents>> {
        self.contents().ok_or_else(|| Error::io("read", self.location())(std::io::ErrorKind::NotFound.into()))
    }

    fn as_reference(&self, chunk: &VirtualChunkRef) -> Result<Reference> {
        let location = location_of(&self.base()?.repository.absolute_url(&chunk.location));
        let staged = lock(&self.state).referenced.staged.get(&location).cloned();
        let file = staged.or(self.recorded()?.get(&location).cloned()).unwrap_or_else(|| {
            let version = chunk.checksum.as_ref().map(|checksum| match checksum {
                Checksum::LastModified(seconds) => FileVersion::NotAfter(seconds.0),
                Checksum::ETag(tag) => FileVersion::Tag(tag.0.trim_matches('"').into()),
            });
            Arc::new(ReferencedFile { location, bytes: None, version })
        });
        Ok(Reference { file, range: Some(chunk.offset..chunk.offset.saturating_add(chunk.length)) })
    }

    pub(super) fn reference_at(&self, key: &str) -> Result<Option<Reference>> {
        match self.locate(key)? {
            Found::At(ChunkPayload::Virtual(chunk)) => self.as_reference(&chunk).map(Some),
            _ => Ok(None),
        }
    }

    /// Reads parts of virtual chunks into the places in `found` that their numbers give.
    pub(super) fn read_virtual(
        &self,
        wanted: Vec<(usize, VirtualChunkRef, &ByteRange)>,
        found: &mut [Option<Vec<u8>>],
    ) -> Result<()> {
        if wanted.is_empty() {
            return Ok(());
        }
        let requests = wanted.iter().map(|(_, chunk, part)| Ok((self.as_reference(chunk)?, (*part).clone())));
        let parts = self.base()?.repository.resolver()?.read_many(&requests.collect::<Result<Vec<_>>>()?)?;
        wanted.iter().zip(parts).for_each(|((number, ..), bytes)| found[*number] = Some(bytes));
        Ok(())
    }

    /// The files that the virtual chunks of the snapshot point into.
    pub(super) fn files_of_references(&self) -> Result<Vec<Arc<ReferencedFile>>> {
        let (Some(base), mut examples) = (self.contents(), BTreeMap::new()) else { return Ok(Vec::new()) };
        let _ = base.list("", &mut |_, payload| {
            if let ChunkPayload::Virtual(chunk) = payload
                && !examples.contains_key(chunk.location.url())
            {
                examples.insert(chunk.location.url().to_owned(), chunk.clone());
            }
            Ok(ControlFlow::Continue(()))
        })?;
        examples.values().map(|it| Ok(self.as_reference(it)?.file)).collect()
    }

    /// Whether reading a virtual chunk may cross a network.
    pub(super) fn has_remote_containers(&self) -> bool {
        self.contents().is_some_and(|base| {
            base.repository
                .inner
                .config()
                .virtual_chunk_containers()
                .any(|it| !it.url_prefix().starts_with("file:"))
        })
    }

    /// Whether a staged chunk's file is not as the snapshot `other` records it, which Icechunk's checks may not show.
    pub(super) fn has_other_files(&self, other: &Self) -> Result<bool> {
        let staged = lock(&self.state).referenced.staged.clone();
        let recorded = if staged.is_empty() { Arc::default() } else { other.recorded()? };
        Ok(staged.iter().any(|(location, file)| recorded.get(location) != Some(file)))
    }

    /// Stages the sidecar, and gives the repository the containers, for the virtual chunks that are staged.
    pub(super) fn record_references(&self, repository: &Repository) -> Result<()> {
        let staged = lock(&self.state).referenced.staged.clone();
        if staged.is_empty() {
            return Ok(());
        }
        repository.add_containers(&staged)?;
        let mut all = Files::clone(&*self.recorded()?);
        all.extend(staged);
        let listed: Vec<&ReferencedFile> = all.values().map(|it| &**it).collect();
        self.put(SIDECAR, &serde_json::to_vec(&listed).map_err(|it| Error::io("write", SIDECAR)(it.into()))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn containers_are_few_and_widen_with_the_archive() {
        let needed = |existing: &[&str], locations: &[&str]| {
            let [existing, locations] =
                [existing, locations].map(|all| Vec::from_iter(all.iter().map(|it| it.to_string())));
            new_prefixes(&existing, locations.iter()).ok()
        };
        let files = ["/a/b c/10/x.nc", "/a/b c/11/x.nc", "s3://b/x.nc", "/z/x.nc"];
        assert_eq!(needed(&[], &files).unwrap(), ["file:///a/b%20c/", "file:///z/", "s3://b/"]);
        assert_eq!(needed(&["file:///a/2020/"], &["/a/2020/y.nc", "/a/2021/x.nc"]).unwrap(), ["file:///a/"]);
        assert!(needed(&["file:///a/"], &["/a/2022/x.nc"]).unwrap().is_empty());
        assert_eq!(needed(&[], &["gs://b/x.nc"]), None);
    }
}
