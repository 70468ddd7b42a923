//! An object that is written piece by piece: with one request if it stays small, and in parts if not.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use object_store::multipart::PartId;
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use super::RemoteStore;
use super::client::unless_absent;
use crate::store::{ByteRange, ObjectWriter, Store};
use crate::{Error, Result};

/// The least that S3 takes. Some of its imitations want all parts of one size.
pub const PART_BYTES: usize = 5 << 20;
const MOST_PARTS: usize = 10_000;
/// How many parts of the least size, in the whole process, may be on their way while their writers go on.
pub const BACKGROUND_PARTS: usize = 4;
/// Parts cost money until they are aborted, and no listing of objects shows them. So each upload is noted here.
const NOTES_FOLDER: &str = ".zarrsmith/uploads";

/// The size of the parts of an object that has at most so many bytes.
pub fn part_bytes(most_bytes: u64) -> u64 {
    most_bytes.div_ceil(MOST_PARTS as u64).next_multiple_of(1 << 20).max(PART_BYTES as u64)
}

static BACKGROUND: Semaphore = Semaphore::const_new(BACKGROUND_PARTS);

/// A part on its way, which gives its number.
type Sending = JoinHandle<io::Result<(usize, PartId)>>;

/// An upload in parts that has begun.
#[derive(Clone, Serialize, Deserialize)]
struct Note {
    version: u32,
    key: String,
    id: String,
}

pub struct Upload {
    store: RemoteStore,
    key: String,
    buffer: Vec<u8>,
    part_bytes: usize,
    bytes: u64,
    note: Option<Arc<Note>>,
    /// The entity tag of the object that is being replaced.
    replaced: Option<String>,
    /// The parts that have arrived, with their numbers, and those that are on their way.
    sent: Vec<(usize, PartId)>,
    sending: Vec<Sending>,
}

impl Note {
    fn own_key(&self) -> String {
        format!(
            "{NOTES_FOLDER}/{}",
            &blake3::hash(format!("{} {}", self.key, self.id).as_bytes()).to_hex()[..32]
        )
    }

    fn abort(&self, store: &RemoteStore) -> Result<()> {
        store.run("abort the upload of", &self.key, async {
            let (bucket, path) = (store.client.bucket_each_time()?, store.path(&self.key)?);
            Ok(unless_absent(store.client.request(|| bucket().abort_multipart(&path, &self.id)).await)?)
        })?;
        store.delete(&self.own_key())
    }
}

/// Aborts every upload that a writer has noted in `store`.
pub fn abort_noted(store: &RemoteStore) -> Result<()> {
    let mut keys = Vec::new();
    store.list(NOTES_FOLDER, &mut |key, _| keys.push(key.to_owned()))?;
    keys.iter().try_for_each(|key| {
        let note =
            store.get(key, ByteRange::Whole)?.and_then(|bytes| serde_json::from_slice::<Note>(&bytes).ok());
        note.map_or_else(|| store.delete(key), |note| note.abort(store))
    })
}

impl Upload {
    pub fn new(store: RemoteStore, key: &str) -> Self {
        let (buffer, sent, sending) = Default::default();
        Self {
            store,
            key: key.into(),
            buffer,
            part_bytes: PART_BYTES,
            bytes: 0,
            note: None,
            replaced: None,
            sent,
            sending,
        }
    }

    fn begin(&mut self) -> Result<Arc<Note>> {
        let (store, client) = (&self.store, &self.store.client);
        let (id, replaced) = store.run("write", &self.key, async {
            let (bucket, path) = (client.bucket_each_time()?, store.path(&self.key)?);
            // A writer may have no right to read.
            let replaced = store.head(&path).await.ok().flatten().and_then(|it| it.e_tag);
            Ok((client.request(|| bucket().create_multipart(&path)).await?, replaced))
        })?;
        let note = Arc::new(Note { version: 1, key: self.key.clone(), id });
        (self.note, self.replaced) = (Some(note.clone()), replaced);
        self.store.put(&note.own_key(), serde_json::json!(*note).to_string().as_bytes())?;
        Ok(note)
    }

    /// Sends the buffer: in the background if there is room, and else at once, so memory stays bounded.
    fn send_part(&mut self) -> Result<()> {
        let number = self.sent.len() + self.sending.len();
        if number == MOST_PARTS {
            let location = self.store.url(&self.key);
            let problem =
                format!("is larger than {}", bytesize::ByteSize((MOST_PARTS * self.part_bytes) as u64));
            return Err(Error::Destination { location, problem, remedy: "Choose smaller --shards.".into() });
        }
        let note = self.note.clone().map_or_else(|| self.begin(), Ok)?;
        let (store, bytes) = (self.store.clone(), Bytes::from(std::mem::take(&mut self.buffer)));
        let send = async move {
            let (bucket, path) = (store.client.bucket()?, store.path(&note.key)?);
            let attempt = || bucket.put_part(&path, &note.id, number, bytes.clone().into());
            Ok((number, store.client.request(attempt).await?))
        };
        match BACKGROUND.try_acquire_many(self.part_bytes.div_ceil(PART_BYTES) as u32) {
            Ok(room) => self.sending.push(self.store.client.runtime.spawn(async move {
                let _room = room;
                send.await
            })),
            Err(_) => self.sent.push(self.store.run("write", &self.key, send)?),
        }
        self.collect(JoinHandle::is_finished)
    }

    /// Waits for the chosen parts among those on their way.
    fn collect(&mut self, is_chosen: fn(&Sending) -> bool) -> Result<()> {
        for task in self.sending.extract_if(.., |it| is_chosen(it)) {
            self.sent.push(self.store.run("write", &self.key, async { task.await? })?);
        }
        Ok(())
    }

    async fn complete(&self, path: Path, note: &Note) -> io::Result<()> {
        let bucket = self.store.client.bucket()?;
        let parts = || self.sent.iter().map(|(_, part)| part.clone()).collect();
        let Err(failure) = self.store.write(|| bucket.complete_multipart(&path, &note.id, parts())).await
        else {
            return Ok(());
        };
        // If only the answer to an attempt was lost, the next one finds the upload gone and the object there. On
        // Azure, what is gone is the blocks that were not yet committed.
        let is_gone = failure.is_absence() || failure.code() == "InvalidBlockList";
        let found = if is_gone { self.store.head(&path).await? } else { None };
        let is_ours = found.is_some_and(|it| it.size == self.bytes && it.e_tag != self.replaced);
        if is_ours { Ok(()) } else { Err(failure.into()) }
    }
}

impl ObjectWriter for Upload {
    fn limit_to(&mut self, most_bytes: u64) {
        if self.bytes == 0 {
            self.part_bytes = part_bytes(most_bytes) as usize;
        }
    }

    fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        self.bytes += bytes.len() as u64;
        while !bytes.is_empty() {
            if self.buffer.len() == self.part_bytes {
                self.send_part()?;
            }
            // Pages that are never touched cost nothing, whereas growing would copy.
            let room = self.part_bytes - self.buffer.len();
            self.buffer.reserve_exact(room);
            let (now, later) = bytes.split_at(room.min(bytes.len()));
            self.buffer.extend_from_slice(now);
            bytes = later;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        let Some(note) = self.note.clone() else {
            let bytes = Bytes::from(std::mem::take(&mut self.buffer));
            return self.store.run("write", &self.key, self.store.send(&self.key, || bytes.clone()));
        };
        self.send_part()?;
        self.collect(|_| true)?;
        self.sent.sort_by_key(|(number, _)| *number);
        self.store
            .run("write", &self.key, async { self.complete(self.store.path(&self.key)?, &note).await })?;
        self.note = None;
        self.store.delete(&note.own_key())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        // A part that arrives after the abort would be kept.
        while self.collect(|_| true).is_err() {}
        // If this fails too, the note stays for the next writer.
        let _ = self.note.take().map(|note| note.abort(&self.store));
    }
}
