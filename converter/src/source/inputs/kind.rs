//! Tells data files, compressed files and archives from others, by their names and by their first bytes.

use std::fs::File;
use std::io::{BufRead, Cursor, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::source::{has_hdf5_signature, holds_at};

/// In a folder these are taken whatever they hold, so that a failed download is an error and not a gap.
const DATA_EXTENSIONS: [&str; 9] = ["nc", "nc3", "nc4", "cdf", "h5", "hdf", "hdf5", "he5", "nxs"];
const PACKING_EXTENSIONS: [&str; 5] = ["gz", "bz2", "xz", "zst", "zip"];
/// What downloaders, editors and scripts call a file that is unfinished or superseded.
const LEFTOVER_EXTENSIONS: [&str; 6] = ["tmp", "part", "bak", "partial", "filepart", "crdownload"];
const CLASSIC_SIGNATURES: [&[u8]; 3] = [b"CDF\x01", b"CDF\x02", b"CDF\x05"];

/// How a file is packed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Packing {
    Gzip,
    Bzip2,
    Zip,
}

impl Packing {
    pub fn of(file: &File) -> Option<Self> {
        let mut start = [0; 4];
        file.read_exact_at(&mut start, 0).ok().and_then(|()| Self::of_start(&start))
    }

    pub fn of_start(start: &[u8]) -> Option<Self> {
        match start {
            [0x1f, 0x8b, 8, ..] => Some(Self::Gzip),
            [b'B', b'Z', b'h', b'1'..=b'9', ..] => Some(Self::Bzip2),
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Some(Self::Zip),
            _ => None,
        }
    }

    /// Undoes the compression, also of the several streams that pigz and pbzip2 write. A zip archive stays as it is.
    pub fn decoder<'a>(self, packed: impl BufRead + 'a) -> Box<dyn Read + 'a> {
        match self {
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(packed)),
            Self::Zip => Box::new(packed),
        }
    }
}

pub fn has_extension(path: &Path, among: &[&str]) -> bool {
    path.extension().is_some_and(|found| among.iter().any(|it| found.eq_ignore_ascii_case(it)))
}

pub fn has_packed_name(path: &Path) -> bool {
    has_extension(path, &PACKING_EXTENSIONS)
}

/// Whether the name is that of a data file, packed or not.
pub fn has_data_name(path: &Path) -> bool {
    has_extension(
        &if has_packed_name(path) { path.with_extension("") } else { path.to_owned() },
        &DATA_EXTENSIONS,
    )
}

pub fn is_leftover(path: &Path) -> bool {
    has_extension(path, &LEFTOVER_EXTENSIONS) || path.as_os_str().as_encoded_bytes().ends_with(b"~")
}

/// Whether it is a NetCDF or HDF5 file.
pub fn has_signature(file: &File) -> bool {
    CLASSIC_SIGNATURES.iter().any(|magic| holds_at(file, 0, magic)) || has_hdf5_signature(file)
}

/// Whether it is one, or may hold one.
pub fn may_be_data(file: &File) -> bool {
    has_signature(file) || Packing::of(file).is_some()
}

/// [`starts_as_data`] for the first kilobytes of a file, which also show a signature behind a user block.
pub fn is_start_of_data(bytes: &[u8]) -> bool {
    let mut offsets = std::iter::once(0).chain((9..usize::BITS).map(|power| 1 << power));
    offsets.any(|offset| bytes.get(offset..).is_some_and(|mut rest| starts_as_data(&mut rest)))
}

/// Whether a stream starts as a NetCDF or HDF5 file does, or as a compressed one.
pub fn starts_as_data(stream: &mut dyn Read) -> bool {
    let start_of = |stream: &mut dyn Read| {
        let mut start = Vec::new();
        // What cannot be read is no data file, unless its name says so.
        let _ = stream.take(8).read_to_end(&mut start);
        start
    };
    let mut start = start_of(stream);
    if let Some(packing) = Packing::of_start(&start) {
        start =
            start_of(&mut packing.decoder(std::io::BufReader::new(Cursor::new(start.clone()).chain(stream))));
    }
    start == b"\x89HDF\r\n\x1a\n" || CLASSIC_SIGNATURES.iter().any(|magic| start.starts_with(magic))
}
