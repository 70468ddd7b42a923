//! Who competes on one variable, and under which names.

use zarrsmith_converter::internals::{Counter, Layout, LayoutOptions, Periods, Shape, is_url};
use zarrsmith_converter::{
    AxisNames, Budget, Codec, Error, ReadPath, Result, ShapeSpec, Shuffle, ZarrFormat, grid_labels,
};

use super::{LayoutSpec, Located, spread};
use crate::results::{self, ContestantKind, Footprint};
use crate::source_reader::slabs;
use crate::subject::Subject;
use crate::workload::{Operations, Placed, with_guesses};

/// HDF5's default chunk cache up to version 1.14, and from 2.0.
const USUAL_CACHES: [u64; 2] = [1 << 20, 8 << 20];

/// One row of a comparison.
pub struct Contestant {
    pub described: results::Layout,
    /// The layout as reports show it, as far as that is known before the conversion.
    pub footprint: Footprint,
    /// None for the source itself, and for references to it.
    pub store: Option<Located<(Layout, LayoutOptions)>>,
}

/// A contestant for each spec. Specs that come to the same layout are tried once.
pub fn stores(subject: &Subject, specs: &[Located<LayoutSpec>], axes: &AxisNames) -> Result<Vec<Contestant>> {
    let array = subject.array();
    let (mut contestants, periods) = (Vec::<Contestant>::new(), Periods::new(&*subject.source));
    for written @ Located { spec, origin } in specs {
        let for_variable =
            |shape: &Shape| vec![ShapeSpec { array: Some(format!("/{}", array.path)), shape: shape.clone() }];
        let chunks = match spec.stretch {
            Some(stretch) => {
                let lengths = spread::chunks(&array.shape, &with_guesses(array, &subject.roles), stretch);
                ShapeSpec::exact(&array.path, &lengths).shape
            }
            None => spec.chunks.clone(),
        };
        let options = LayoutOptions {
            format: spec.format,
            chunks: for_variable(&chunks),
            shards: for_variable(&spec.shards),
            codec: spec.codec,
            axes: axes.clone(),
            ..LayoutOptions::default()
        };
        let layout = options
            .resolve_with(subject.source.dataset(), &|array, axis, period| {
                periods.divide(array, axis, period)
            })
            .map_err(|it| written.blame(it))?
            .swap_remove(subject.index);

        let mut label =
            grid_labels(Some(&layout.chunks), layout.shards.as_deref(), layout.rectilinear.as_ref())
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join("/");
        if specs.iter().any(|other| other.spec.codec != spec.codec) {
            label = format!("{label} {}", codec_label(spec.codec));
        }
        if spec.format == ZarrFormat::V2 && specs.iter().any(|other| other.spec.format != spec.format) {
            label += " v2";
        }
        let precision = Some(spec.precision).filter(|it| *it != Budget::Lossless);
        if specs.iter().any(|other| other.spec.precision != spec.precision) {
            label = format!("{label} {}", spec.precision);
        }
        subject.rounded(precision).map_err(|it| written.blame(it))?;
        let described = results::Layout {
            precision,
            kind: ContestantKind::Store,
            label: spec.label.clone().unwrap_or(label),
            chunks: layout.chunks.clone(),
            shards: layout.shards.clone(),
            rectilinear: layout.rectilinear.clone(),
            codec: codec_label(spec.codec),
            zarr_format: Some(spec.format.into()),
            chunk_cache_bytes: None,
            published_layout: spec.published.clone(),
            command: None,
        };
        match contestants.iter().find(|other| other.described.label == described.label) {
            Some(other) if other.described == described => continue,
            Some(_) => {
                return Err(written.blame(Error::Usage(format!(
                    "two layouts are called {:?}. Give each its own label.",
                    described.label
                ))));
            }
            None => {}
        }
        let footprint = footprint(subject, &layout);
        contestants.push(Contestant {
            described,
            footprint,
            store: Some(Located { spec: (layout, options), origin: origin.clone() }),
        });
    }
    Ok(contestants)
}

/// Virtual references to the source. Their chunks and their size are known once they are written.
pub fn references(subject: &Subject) -> Result<Contestant> {
    if subject.source.files().iter().any(|file| is_url(&file.location)) {
        return Err(Error::Usage(
            "references compete only for sources on this machine, which the study can put behind its simulated network. Download a few of the files, and pass --storage s3.".into(),
        ));
    }
    let described = results::Layout {
        label: "references".into(),
        kind: ContestantKind::References,
        codec: filters_label(subject),
        zarr_format: Some(ZarrFormat::V2.into()),
        ..results::Layout::default()
    };
    Ok(Contestant { described, footprint: Footprint::default(), store: None })
}

fn filters_label(subject: &Subject) -> String {
    Some(subject.array().storage.filters.join("+")).filter(|it| !it.is_empty()).unwrap_or("none".into())
}

/// The source itself: with three chunk caches if its library has one, the last tuned within `memory`.
pub fn sources(subject: &Subject, workloads: &[Placed], memory: u64) -> Result<Vec<Contestant>> {
    let (array, access) = (subject.array(), subject.source.access(subject.index, ReadPath::Library));
    let chunks = array.storage.chunks.clone();
    let layout = Layout {
        chunks: chunks.clone().unwrap_or_else(|| array.shape.clone()),
        shards: None,
        rectilinear: array.storage.rectilinear.clone().filter(|_| array.storage.shards.is_none()),
        codec: Codec::None,
        is_big_endian: false,
    };
    let of_files = || (subject.source.files().len() as u64, array.storage.stored_bytes);
    let (objects, stored_bytes) =
        subject.source.count_objects()?.map_or_else(of_files, |all| all[subject.index]);
    let contestant = |label, chunk_cache_bytes| Contestant {
        described: results::Layout {
            label,
            kind: ContestantKind::Source,
            chunks: chunks.clone().unwrap_or_default(),
            shards: array.storage.shards.clone(),
            rectilinear: array.storage.rectilinear.clone(),
            codec: filters_label(subject),
            chunk_cache_bytes,
            ..results::Layout::default()
        },
        footprint: Footprint {
            objects,
            stored_bytes: (stored_bytes as f64 * subject.share) as u64,
            ..footprint(subject, &layout)
        },
        store: None,
    };
    let Some(chunk_bytes) = access.cached_chunk_bytes else {
        return Ok(vec![contestant("source".into(), None)]);
    };

    // A reduction reads slab by slab, and the next slab needs the same chunks, so the cache must hold them all.
    let queries = workloads.iter().flat_map(|workload| match &workload.operations {
        Operations::Reads(queries) => &queries[..],
        Operations::Writes(_) => &[],
    });
    let first_slabs = queries
        .filter(|it| !it.mean.is_empty())
        .filter_map(|it| slabs(&access.grid, &it.region).split(&it.region).next());
    let held = first_slabs.map(|slab| access.grid.cells(&slab).volume()).max().unwrap_or(1);
    let tuned = held.saturating_mul(chunk_bytes).min(memory);
    let usual =
        USUAL_CACHES.map(|bytes| contestant(format!("source, {} MiB cache", bytes >> 20), Some(bytes)));
    Ok(usual.into_iter().chain([contestant("source, tuned cache".into(), Some(tuned))]).collect())
}

pub fn footprint(subject: &Subject, layout: &Layout) -> Footprint {
    let array = subject.array();
    let counter = Counter { layout, shape: &array.shape, element_bytes: array.bytes_of(1) };
    Footprint { chunk_bytes: counter.chunk_bytes(), edge_waste: counter.edge_waste(), ..Footprint::default() }
}

fn codec_label(codec: Codec) -> String {
    match codec {
        Codec::Blosc { shuffle: Shuffle::Bit, .. } => format!("{codec} bit shuffle"),
        Codec::Blosc { shuffle: Shuffle::None, .. } => format!("{codec} no shuffle"),
        _ => codec.to_string(),
    }
}
