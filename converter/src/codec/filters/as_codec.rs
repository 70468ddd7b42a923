//! Which chains of HDF5 filters give the very bytes of a Zarr codec.

use super::{BLOSC, BZIP2, DEFLATE, FLETCHER32, Filter, SHUFFLE, ZSTD};
use crate::model::compression::{Codec, Compressor, Packer, Shuffle};

/// The codec that reads chunks written through `filters`, or the reason why there is none. A checksum at the end
/// of the chain is not part of it: [`super::check_fletcher32`] takes that off.
pub fn as_codec(filters: &[Filter], element_size: usize) -> Result<Codec, String> {
    let mut rest = filters;
    if rest.last().is_some_and(|it| it.id == FLETCHER32) {
        rest = &rest[..rest.len() - 1];
    }
    let is_shuffle = |it: &Filter| it.id == SHUFFLE && it.values.first() == Some(&(element_size as u32));
    let shuffle = rest.first().is_some_and(is_shuffle).then_some(element_size as u32);
    let level = |filter: &Filter, at: usize, usual| filter.values.get(at).map_or(usual, |&it| it as i32);
    let piped = |packer| Ok(Codec::Piped { shuffle, packer });
    match &rest[usize::from(shuffle.is_some())..] {
        [] if shuffle.is_none() => Ok(Codec::None),
        [] => piped(Packer::None),
        [only] if only.id == DEFLATE => piped(Packer::Zlib(level(only, 0, 4).clamp(0, 9))),
        [only] if only.id == BZIP2 => piped(Packer::Bzip2(level(only, 0, 9).clamp(1, 9))),
        [only] if only.id == ZSTD => {
            let level = level(only, 0, 3).clamp(-131_072, 22);
            if shuffle.is_some() { piped(Packer::Zstd(level)) } else { Ok(Codec::Zstd { level }) }
        }
        [only] if only.id == BLOSC && shuffle.is_none() => {
            let compressor = match level(only, 6, 0) {
                0 => Compressor::Blosclz,
                1 => Compressor::Lz4,
                2 => Compressor::Lz4hc,
                4 => Compressor::Zlib,
                5 => Compressor::Zstd,
                _ => return Err("Zarr's readers lack Blosc's snappy".into()),
            };
            let shuffle =
                [Shuffle::None, Shuffle::Byte, Shuffle::Bit][level(only, 5, 1).clamp(0, 2) as usize];
            Ok(Codec::Blosc { compressor, level: level(only, 4, 5).clamp(0, 9), shuffle })
        }
        chain if chain.iter().any(|it| it.id == FLETCHER32) => {
            Err("its checksum lies inside the compression".into())
        }
        _ => Err(format!(
            "Zarr has no codec for {}",
            rest.iter().map(Filter::label).collect::<Vec<_>>().join("+")
        )),
    }
}
