//! Overwrites boxes with the converter's writer. Each object is put once, and the chunks of a shard that do not
//! change are copied undecoded.

use std::borrow::Cow;
use std::collections::BTreeMap;

use rayon::prelude::*;
use zarrsmith_converter::Result;
use zarrsmith_converter::internals::{Arrangement, Block, ByteRange, Region, index_bytes, put_shard};

use super::Client;
use crate::workload::Edit;

/// A box and its new elements.
type Patch<'a> = (&'a Region, &'a [u8]);

impl Client {
    /// Gives each region of `edit` its `values`. The metadata stays as it is, also after an append.
    pub fn edit(&self, edit: &Edit, values: &[Vec<u8>]) -> Result<()> {
        let mut patches = BTreeMap::<_, Vec<Patch<'_>>>::new();
        for (region, values) in edit.regions.iter().zip(values) {
            self.objects
                .cells(region)
                .indices()
                .for_each(|object| patches.entry(object).or_default().push((region, values)));
        }
        let whole = Region::whole(&edit.shape);
        let objects = Vec::from_iter(patches).into_par_iter().with_max_len(1);
        objects.try_for_each(|(object, patches)| self.rewrite(&object, &patches, &whole))
    }

    fn rewrite(&self, object: &[u64], patches: &[Patch<'_>], whole: &Region) -> Result<()> {
        let (key, held) = (self.key(object), self.objects.cell(object));
        let old = if covers(patches, &held.intersect(whole)) {
            None
        } else {
            self.store.get(&key, ByteRange::Whole)?
        };
        let Some(codec) = &self.index_codec else {
            return self.store.put(&key, &self.patched(&key, &held, old.as_deref(), patches, whole)?);
        };

        let (old, slots) = (old.as_deref(), self.chunks.cells(&held));
        let index_of = |old: &[u8]| {
            self.decode_index(
                codec,
                &key,
                &old[old.len().saturating_sub(index_bytes(slots.volume(), 1) as usize)..],
                &slots,
            )
        };
        let old_index = old.map(index_of).transpose()?;
        let new_chunk = |slot: u64| -> Result<Option<Cow<'_, [u8]>>> {
            let range = old_index.as_ref().and_then(|index| index[slot as usize].as_ref());
            let stored = range.and_then(|range| old?.get(range.start as usize..range.end as usize));
            let chunk = self.chunks.cell(&slots.index_at(slot));
            match patches.iter().any(|(region, _)| region.intersect(&chunk).volume() > 0) {
                true => Ok(Some(self.patched(&key, &chunk, stored, patches, whole)?.into())),
                false => Ok(stored.map(Cow::from)),
            }
        };
        let chunks: Vec<_> = (0..slots.volume()).into_par_iter().map(new_chunk).collect::<Result<_>>()?;
        put_shard(&*self.store, &key, &chunks)
    }

    /// Decodes the `stored` bytes of `chunk`, applies the patches, and encodes it again.
    fn patched(
        &self,
        key: &str,
        chunk: &Region,
        stored: Option<&[u8]>,
        patches: &[Patch<'_>],
        whole: &Region,
    ) -> Result<Vec<u8>> {
        let fault = |problem| self.fault(key, problem);
        let mut elements = match stored.filter(|_| !covers(patches, &chunk.intersect(whole))) {
            Some(stored) => self.chunk_codec.decode(stored, &chunk.shape).map_err(fault)?.into_owned(),
            None => self.filled(chunk),
        };
        let mut block = Block::new(chunk.clone(), self.chunk_codec.fill.size(), &mut elements);
        for (region, values) in patches {
            block.window().copy_from(values, region, Arrangement::default());
        }
        self.packer.encode_to_vec(&elements)
    }
}

fn covers(patches: &[Patch<'_>], part: &Region) -> bool {
    patches.iter().any(|(region, _)| region.intersect(part) == *part)
}
