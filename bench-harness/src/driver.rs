//! Runs queries with the clients that people use from Python, on the disk or behind the simulated network.

mod process;

use std::path::{Path, PathBuf};

use process::{Process, Returned};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use zarrsmith_converter::internals::{Array, Region};
use zarrsmith_converter::{Error, Observer, Result};

use crate::results::ClientName;
use crate::storage::{Server, StorageModel, Traffic};
use crate::workload::Query;

/// Which client to start, and how.
#[derive(Clone, Debug)]
pub struct Setup {
    /// Any but the native one.
    pub client: ClientName,
    /// The default is the `python3` on the search path.
    pub python: Option<PathBuf>,
    /// Dask's threads, if not one for each core.
    pub threads: Option<usize>,
    /// Whether it is to read URLs or references, which takes further packages.
    pub network: bool,
}

/// One client in a process of its own, which can hold many arrays open.
pub struct Driver {
    client: ClientName,
    process: Process,
    version: String,
    opened: u64,
}

/// An array that a [`Driver`] holds open.
pub struct Opened {
    /// What it took to open.
    pub opening: Reply,
    number: u64,
    /// The path of the store or the references, for messages.
    location: String,
    url: String,
    path: String,
    form: Form,
    concurrency: u32,
    server: Option<Server>,
}

/// What a client is given to open.
#[derive(Clone, Copy, serde::Serialize)]
#[serde(rename_all = "lowercase")]
enum Form {
    V2,
    V3,
    References,
}

/// What one query took, or one opening.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Reply {
    pub seconds: f64,
    /// What the loopback server counted; nothing on the disk.
    pub traffic: Traffic,
    /// How late the server began its answers, all added up.
    pub late_seconds: f64,
    /// How far the process's resident size rose, if that was watched.
    pub peak_bytes: Option<u64>,
    /// Whether the answer differs from the expected one.
    pub is_wrong: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Started {
    Ready { version: String },
    Lacking { missing: Vec<String>, python: String },
}

impl Driver {
    /// Returns once the client is imported. If it is not installed, the error says how to install it.
    pub fn start(setup: &Setup, observer: &dyn Observer) -> Result<Self> {
        let Setup { client, python, threads, network } = setup;
        let python = python.as_deref().unwrap_or("python3".as_ref());
        let mut process = Process::start(python)?;
        let arguments = json!({ "client": client, "fsspec": network, "threads": threads });
        match process.call("start", &arguments, &[], observer)? {
            Ok(Started::Ready { version }) => Ok(Self { client: *client, process, version, opened: 0 }),
            Ok(Started::Lacking { missing, python }) => {
                let wanted = missing.iter().map(|package| match package.as_str() {
                    "zarr" => "'zarr>=3'",
                    "dask" => "'dask[array]'",
                    other => other,
                });
                Err(Error::Usage(format!(
                    "the client {client} needs packages that {python} lacks. Name another Python with --python, or run: {} -m pip install {}",
                    shlex::try_quote(&python).unwrap_or_default(),
                    wanted.collect::<Vec<_>>().join(" ")
                )))
            }
            Err(exception) => Err(Error::Usage(format!(
                "the client {client} does not start in {}: {exception}. Upgrade its packages, or name another Python with --python.",
                python.display()
            ))),
        }
    }

    /// The client's packages and their versions.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// Opens the array at `path` of the store in `folder`, behind a `network` if there is one.
    pub fn open(
        &mut self,
        folder: &Path,
        path: &str,
        network: Option<&StorageModel>,
        observer: &dyn Observer,
    ) -> Result<Opened> {
        let server = network.map(|model| Server::start(model, vec![folder.into()])).transpose()?;
        let form = if folder.join("zarr.json").exists() { Form::V3 } else { Form::V2 };
        self.open_first_root(folder, path, form, server, observer)
    }

    /// Opens the array at `path` of the kerchunk JSON in `file`, which is the first root of the `server` if there is one.
    pub fn open_references(
        &mut self,
        file: &Path,
        path: &str,
        server: Option<Server>,
        observer: &dyn Observer,
    ) -> Result<Opened> {
        self.open_first_root(file, path, Form::References, server, observer)
    }

    fn open_first_root(
        &mut self,
        root: &Path,
        path: &str,
        form: Form,
        server: Option<Server>,
        observer: &dyn Observer,
    ) -> Result<Opened> {
        let location = std::path::absolute(root).map_err(Error::io("read", root.display()))?;
        let location = location.display().to_string();
        self.opened += 1;
        let mut opened = Opened {
            opening: Reply::default(),
            number: self.opened,
            url: server.as_ref().map_or_else(|| location.clone(), |server| server.url(0)),
            location,
            path: path.into(),
            form,
            concurrency: server
                .as_ref()
                .map_or(StorageModel::default().concurrency, |it| it.model().concurrency),
            server,
        };
        opened.opening = self.reopen(&opened, true, observer)?;
        Ok(opened)
    }

    /// Opens the array anew.
    pub fn reopen(&mut self, opened: &Opened, watch_memory: bool, observer: &dyn Observer) -> Result<Reply> {
        let arguments = json!({ "url": opened.url, "path": opened.path, "form": opened.form });
        self.timed(opened, "open", arguments, watch_memory, observer)
    }

    /// Times `query`, without a check of its answer.
    pub fn run(&mut self, opened: &Opened, query: &Query, observer: &dyn Observer) -> Result<Reply> {
        self.timed(opened, "run", json!({ "query": query, "key": null }), false, observer)
    }

    /// Times `query`, and compares its answer with the one that [`Self::expect`] has given under `key`.
    pub fn run_checked(
        &mut self,
        opened: &Opened,
        query: &Query,
        key: &str,
        watch_memory: bool,
        observer: &dyn Observer,
    ) -> Result<Reply> {
        self.timed(opened, "run", json!({ "query": query, "key": key }), watch_memory, observer)
    }

    /// Whether the driver has the right answer that `key` stands for, from this array or from one like it.
    pub fn knows(&mut self, opened: &Opened, key: &str, observer: &dyn Observer) -> Result<bool> {
        let reply: Value = self.call(opened, "knows", json!({ "key": key }), &[], observer)?;
        Ok(reply["known"] == true)
    }

    /// Adds a `piece` of `array`, with its elements, to the right answer to `query`. A mean may come in many disjoint
    /// pieces, and any other query comes in one.
    pub fn expect(
        &mut self,
        opened: &Opened,
        (key, query): (&str, &Query),
        array: &Array,
        (piece, elements): (&Region, &[u8]),
        observer: &dyn Observer,
    ) -> Result<()> {
        let arguments =
            json!({ "key": key, "query": query, "piece": piece, "data_type": array.data_type.to_string() });
        self.call::<IgnoredAny>(opened, "expect", arguments, elements, observer).map(drop)
    }

    /// Frees the array, and stops its server.
    pub fn close(&mut self, opened: Opened, observer: &dyn Observer) -> Result<()> {
        self.call::<IgnoredAny>(&opened, "close", json!({}), &[], observer).map(drop)
    }

    fn timed(
        &mut self,
        opened: &Opened,
        method: &str,
        mut arguments: Value,
        watch_memory: bool,
        observer: &dyn Observer,
    ) -> Result<Reply> {
        arguments["watch_memory"] = watch_memory.into();
        arguments["concurrency"] = opened.concurrency.into();
        let reply = self.call(opened, method, arguments, &[], observer)?;
        let (traffic, late_seconds) = opened.server.as_ref().map(Server::take).unwrap_or_default();
        Ok(Reply { traffic, late_seconds, ..reply })
    }

    fn call<T: DeserializeOwned>(
        &mut self,
        opened: &Opened,
        method: &str,
        mut arguments: Value,
        bytes: &[u8],
        observer: &dyn Observer,
    ) -> Result<T> {
        arguments["number"] = opened.number.into();
        let returned: Returned<T> = self.process.call(method, &arguments, bytes, observer)?;
        returned.map_err(|exception| Error::Source {
            file: opened.location.clone(),
            variable: Some(opened.path.clone()),
            problem: format!("the client {} cannot read it ({})", self.client, exception.trim()),
            remedy: "Upgrade the client's packages, or choose another --client.".into(),
        })
    }
}
