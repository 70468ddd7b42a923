//! Remembers finished work, so that an interrupted study goes on where it stopped.

use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use zarrsmith_converter::internals::ROOT_KEYS;
use zarrsmith_converter::{Error, Result};

use crate::report;

const NAME: &str = ".journal.jsonl";
const VERSION: u32 = 1;

/// A file with a line for each result, under the hash of all that decided it. It is locked while it is open.
pub struct Journal {
    path: PathBuf,
    file: File,
    known: HashMap<String, Value>,
}

#[derive(Serialize, Deserialize)]
struct Line {
    version: u32,
    key: String,
    value: Value,
}

impl Journal {
    pub fn open(folder: &Path, forget: bool) -> Result<Self> {
        let path = folder.join(NAME);
        let unwritable = || Error::io("write", folder.display());
        let refusal = |problem: String, remedy: &str| Error::Destination {
            location: folder.display().to_string(),
            problem,
            remedy: remedy.into(),
        };
        if ROOT_KEYS.iter().any(|key| folder.join(key).exists()) {
            return Err(refusal("this is a Zarr store".into(), "Choose another --out."));
        }
        if let Some(name) =
            report::FILES.iter().find(|it| !forget && !path.exists() && folder.join(it).exists())
        {
            return Err(refusal(
                format!("{name} is here, and no study has left its record"),
                "Pass --overwrite to replace it, or choose another --out.",
            ));
        }
        std::fs::create_dir_all(folder).map_err(unwritable())?;
        let mut file =
            File::options().read(true).append(true).create(true).open(&path).map_err(unwritable())?;
        // Some network file systems have no locks, which is no reason to stop.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            return Err(refusal(
                "another study is writing here".into(),
                "Wait for it, or choose another --out.",
            ));
        }
        let mut bytes = Vec::new();
        if forget { file.set_len(0) } else { file.read_to_end(&mut bytes).map(drop) }.map_err(unwritable())?;
        // A line that a kill cut short is only work to do again.
        let lines =
            bytes.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice::<Line>(line).ok());
        let known = lines.filter(|line| line.version == VERSION).map(|line| (line.key, line.value)).collect();
        Ok(Self { path, file, known })
    }

    /// The recorded result of the work that `causes` describe, if there is one.
    pub fn recall<T: DeserializeOwned>(&self, causes: &Value) -> Option<T> {
        T::deserialize(self.known.get(&key(causes))?).ok()
    }

    /// The recorded result for `causes`. If there is none, this runs `work` and records its result.
    pub fn once<T: Serialize + DeserializeOwned>(
        &mut self,
        causes: &Value,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if let Some(result) = self.recall(causes) {
            return Ok(result);
        }
        let result = work()?;
        let line = Line { version: VERSION, key: key(causes), value: serde_json::json!(result) };
        let text = format!("\n{}", serde_json::json!(line));
        self.file.write_all(text.as_bytes()).map_err(Error::io("write", self.path.display()))?;
        self.known.insert(line.key, line.value);
        Ok(result)
    }
}

fn key(causes: &Value) -> String {
    blake3::hash(causes.to_string().as_bytes()).to_string()
}
