//! How large the parts of a file may be. Each limit lies far above what real files hold, and keeps a damaged
//! or hostile one from taking all memory or time. docs/conversion.md states them.

pub use crate::model::DEEPEST_NESTING;

/// NumPy's own limit, so no Python reader opens more.
pub const HIGHEST_RANK: usize = 64;
/// Groups and datasets, each counted once for every path that leads to it.
pub const MOST_NODES: usize = 1_000_000;
/// Groups that link to each other can have more paths than any store could hold.
pub const MOST_ALIASES: usize = 200_000;
/// What HDF5 allowed before version 2.
pub const LARGEST_CHUNK_BYTES: u64 = 1 << 32;
/// Strings are all read once when a file is opened.
pub const MOST_STRINGS: u64 = 1 << 31;
const MOST_ATTRIBUTE_VALUES: u64 = 1 << 20;
const LARGEST_ATTRIBUTE_BYTES: u64 = 64 << 20;

/// What to do about a file that is past a limit.
pub const REMEDY: &str = "Copy the part that you need into a new file, with h5copy or ncks.";

/// Fails, saying why, if an attribute is too large for the JSON that every reader of the store must parse.
pub fn check_attribute(name: &str, values: u64, bytes: u64) -> Result<(), String> {
    if values <= MOST_ATTRIBUTE_VALUES && bytes <= LARGEST_ATTRIBUTE_BYTES {
        return Ok(());
    }
    Err(format!(
        "attribute {name} is past the limit of {MOST_ATTRIBUTE_VALUES} values or {} MiB",
        LARGEST_ATTRIBUTE_BYTES >> 20
    ))
}

/// What to do about such an attribute.
pub const ATTRIBUTE_REMEDY: &str = "Store it as a variable, or remove it with ncatted or h5py.";
