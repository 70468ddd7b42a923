//! The names of Zarr's documents, and the keys of chunks.

use crate::layout::ZarrFormat;
use crate::model::join_path;

/// All metadata of a v3 node.
pub const ZARR_JSON: &str = "zarr.json";
/// A v2 array without its attributes.
pub const ZARRAY: &str = ".zarray";
/// A v2 group without its attributes.
pub const ZGROUP: &str = ".zgroup";
/// The attributes of a v2 node.
pub const ZATTRS: &str = ".zattrs";
/// The consolidated metadata of a v2 group.
pub const ZMETADATA: &str = ".zmetadata";
/// The names that an array's documents can have.
pub const ARRAY_DOCUMENTS: [&str; 3] = [ZARR_JSON, ZARRAY, ZATTRS];
/// The names that a group's documents can have. Each but the first makes a store open.
pub const GROUP_DOCUMENTS: [&str; 4] = [ZATTRS, ZMETADATA, ZGROUP, ZARR_JSON];

/// The key of the chunk or shard at `index` of the array at `path`.
pub fn chunk_key(path: &str, index: &[u64], format: ZarrFormat) -> String {
    join_path(path, &KeyStyle::of(format).name(index))
}

/// How an array names its objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyStyle {
    /// Whether names start with `c`.
    pub prefixed: bool,
    pub separator: &'static str,
}

impl KeyStyle {
    pub fn of(format: ZarrFormat) -> Self {
        match format {
            ZarrFormat::V2 => Self { prefixed: false, separator: "." },
            ZarrFormat::V3 => Self { prefixed: true, separator: "/" },
        }
    }

    pub fn name(self, index: &[u64]) -> String {
        let prefix = self.prefixed.then(|| "c".to_owned());
        let parts: Vec<_> = prefix.into_iter().chain(index.iter().map(u64::to_string)).collect();
        if parts.is_empty() { "0".into() } else { parts.join(self.separator) }
    }

    /// The reverse of [`Self::name`], for an array with `rank` axes.
    pub fn index(self, name: &str, rank: usize) -> Option<Vec<u64>> {
        let numbers = name.split(self.separator).skip(usize::from(self.prefixed)).take(rank);
        let index: Vec<u64> = numbers.map(|number| number.parse().ok()).collect::<Option<_>>()?;
        (index.len() == rank && self.name(&index) == name).then_some(index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_follow_each_format_and_parse_back() {
        assert_eq!(chunk_key("g/v", &[0, 12], ZarrFormat::V3), "g/v/c/0/12");
        assert_eq!(chunk_key("v", &[0, 12], ZarrFormat::V2), "v/0.12");
        assert_eq!(chunk_key("v", &[], ZarrFormat::V3), "v/c");
        assert_eq!(chunk_key("v", &[], ZarrFormat::V2), "v/0");
        let style = KeyStyle::of(ZarrFormat::V3);
        assert_eq!(style.index("c/0/12", 2), Some(vec![0, 12]));
        for other in ["zarr.json", "c/0", "c/0/1/2", "d/0/1", "c/0/01"] {
            assert_eq!(style.index(other, 2), None, "{other}");
        }
    }
}
