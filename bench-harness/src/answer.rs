//! Answers a query from the pieces that a reader delivers, and tells whether two readers delivered the same.

mod fingerprint;
mod reduce;
mod rows;

use std::sync::Mutex;

pub use fingerprint::Fingerprint;
pub use reduce::{Means, Reduction};
use zarrsmith_converter::internals::{Arrangement, Array, Block, Region};
use zarrsmith_converter::{Error, Observer, Result};

use crate::lock;
use crate::workload::Query;

/// Takes a box of elements in C order. It is called from several threads at once.
pub type Visitor<'a> = dyn Fn(&Region, &[u8]) -> Result<()> + Sync + 'a;

/// Something that holds an array.
pub trait Reader: Sync {
    /// Delivers disjoint pieces that cover `region` and may reach beyond it, in any order.
    fn visit(&self, region: &Region, visitor: &Visitor<'_>) -> Result<()>;

    /// The elements of `region` in C order, each of `size` bytes.
    fn elements(&self, region: &Region, size: usize, observer: &dyn Observer) -> Result<Vec<u8>> {
        let mut bytes = vec![0; region.volume() as usize * size];
        let block = Mutex::new(Block::new(region.clone(), size, &mut bytes));
        self.visit(region, &|piece, elements| {
            lock(&block).window().copy_from(elements, piece, Arrangement::default());
            go_on(observer)
        })?;
        Ok(bytes)
    }
}

impl<R: Reader> Reader for &R {
    fn visit(&self, region: &Region, visitor: &Visitor<'_>) -> Result<()> {
        R::visit(self, region, visitor)
    }

    fn elements(&self, region: &Region, size: usize, observer: &dyn Observer) -> Result<Vec<u8>> {
        R::elements(self, region, size, observer)
    }
}

/// What a query returns.
#[derive(Debug)]
pub enum Answer {
    /// The box itself, in C order.
    Elements(Vec<u8>),
    /// A reduction, and the fingerprint of all that went into it.
    Means(Means, Fingerprint),
}

/// Runs `query` on the current thread pool. A reduction holds only the pieces that are being added.
pub fn answer(reader: &dyn Reader, array: &Array, query: &Query, observer: &dyn Observer) -> Result<Answer> {
    let (region, size) = (&query.region, array.data_type.size());
    if query.mean.is_empty() {
        return reader.elements(region, size, observer).map(Answer::Elements);
    }
    let (reduction, inputs) = (Reduction::new(array, query)?, Mutex::new(Fingerprint::default()));
    reader.visit(region, &|piece, elements| {
        reduction.add(piece, elements);
        let fingerprint = Fingerprint::of(region, piece, elements, &array.shape);
        *lock(&inputs) += fingerprint;
        go_on(observer)
    })?;
    Ok(Answer::Means(reduction.finish(), *lock(&inputs)))
}

impl Answer {
    /// What to compare with the source's [`fingerprint`] of the query's region.
    pub fn fingerprint(&self, array: &Array, query: &Query) -> Fingerprint {
        match self {
            Self::Elements(bytes) => Fingerprint::of(&query.region, &query.region, bytes, &array.shape),
            Self::Means(_, inputs) => *inputs,
        }
    }
}

/// The fingerprint of what `reader` holds in `region` of an array of `shape`.
pub fn fingerprint(
    reader: &dyn Reader,
    region: &Region,
    shape: &[u64],
    observer: &dyn Observer,
) -> Result<Fingerprint> {
    let total = Mutex::new(Fingerprint::default());
    reader.visit(region, &|piece, elements| {
        let fingerprint = Fingerprint::of(region, piece, elements, shape);
        *lock(&total) += fingerprint;
        go_on(observer)
    })?;
    Ok(*lock(&total))
}

pub(crate) fn go_on(observer: &dyn Observer) -> Result<()> {
    if observer.cancelled() { Err(Error::Cancelled) } else { Ok(()) }
}
