//! The CSV files. `docs/reports.md` describes every column.

use std::io;

use zarrsmith_converter::shape_label;

use super::analysis::{Condition, Ranking};
use super::published::Comparison;
use super::units::significant;
use crate::results::{Dataset, Footprint, Layout, Read, Results, Timing, Trial, Write};

/// A column's name, and how a row fills it.
type Column<T> = (&'static str, fn(&T) -> String);

const LAYOUT: &[Column<Layout>] = &[
    ("layout", |it| text(&it.label)),
    ("chunks", |it| it.grid_labels()[0].take().unwrap_or_default()),
    ("shards", |it| it.grid_labels()[1].take().unwrap_or_default()),
    ("codec", |it| text(&it.codec)),
    ("zarr_format", |it| optional(it.zarr_format)),
    ("chunk_cache_bytes", |it| optional(it.chunk_cache_bytes)),
    ("precision", |it| optional(it.precision)),
];

const FOOTPRINT: &[Column<Footprint>] = &[
    ("objects", |it| it.objects.to_string()),
    ("stored_bytes", |it| it.stored_bytes.to_string()),
    ("chunk_bytes", |it| it.chunk_bytes.to_string()),
    ("edge_waste", |it| number(it.edge_waste)),
    ("conversion_s", |it| number(it.conversion_s)),
    ("conversion_peak_memory_bytes", |it| optional(it.conversion_peak_memory_bytes)),
    ("max_abs_error", |it| number(it.max_abs_error)),
    ("rms_error", |it| number(it.rms_error)),
];

const READ: &[Column<Read>] = &[
    ("workload", |it| text(&it.workload)),
    ("storage", |it| text(&it.storage)),
    ("modelled", |it| it.modelled.to_string()),
    ("cache", |it| it.cache.name().into()),
    ("chunks_touched", |it| number(it.chunks_touched)),
    ("requests", |it| number(it.requests)),
    ("bytes_wanted", |it| number(it.bytes_wanted)),
    ("bytes_fetched", |it| number(it.bytes_fetched)),
    ("read_amplification", |it| number(it.read_amplification)),
    ("peak_memory_bytes", |it| optional(it.peak_memory_bytes)),
    ("throughput_mb_s", |it| number(it.throughput_mb_s())),
    ("cost_usd", |it| number(it.cost_usd)),
];

const WRITE: &[Column<Write>] = &[
    ("workload", |it| text(&it.workload)),
    ("storage", |it| text(&it.storage)),
    ("modelled", |it| it.modelled.to_string()),
    ("bytes_changed", |it| number(it.bytes_changed)),
    ("objects_rewritten", |it| number(it.objects_rewritten)),
    ("bytes_rewritten", |it| number(it.bytes_rewritten)),
    ("write_amplification", |it| number(it.write_amplification)),
    ("cost_usd", |it| number(it.cost_usd)),
];

const TIMING: &[Column<Timing>] = &[
    ("latency_ms", |it| number(it.latency_ms)),
    ("p95_ms", |it| number(it.p95_ms)),
    ("spread", |it| number(it.spread)),
    ("noisy", |it| it.noisy.to_string()),
    ("samples", |it| it.samples.to_string()),
    ("ci_low_ms", |it| number(it.ci_low_ms)),
    ("ci_high_ms", |it| number(it.ci_high_ms)),
];

const CLIENT: &[Column<Read>] = &[
    ("client", |it| it.client.name().into()),
    ("client_version", |it| text(&it.client_version)),
    ("simulated", |it| it.simulated.to_string()),
    ("formula_ms", |it| number(it.formula_ms)),
    ("server_late_ms", |it| number(it.server_late_ms)),
];

/// `reads.csv`.
pub fn reads(results: &Results) -> io::Result<Vec<u8>> {
    per_trial(
        results,
        [names(READ), names(TIMING), names(CLIENT), vec!["fastest"]].concat(),
        |dataset, trial| {
            let row = |read: &Read| {
                let leads = Ranking::new(dataset, Condition::of(read), &read.workload)
                    .is_some_and(|it| it.leads(trial));
                [cells(READ, read), cells(TIMING, &read.timing), cells(CLIENT, read), vec![leads.to_string()]]
                    .concat()
            };
            trial.reads.iter().map(row).collect()
        },
    )
}

/// `writes.csv`.
pub fn writes(results: &Results) -> io::Result<Vec<u8>> {
    per_trial(results, [names(WRITE), names(TIMING)].concat(), |_, trial| {
        trial.writes.iter().map(|it| [cells(WRITE, it), cells(TIMING, &it.timing)].concat()).collect()
    })
}

/// `layouts.csv`.
pub fn layouts(results: &Results) -> io::Result<Vec<u8>> {
    let own = vec!["variable", "shape", "raw_bytes", "compression_ratio", "published_layout", "kind"];
    per_trial(results, [names(FOOTPRINT), own].concat(), |dataset, trial| {
        let own = vec![
            text(&dataset.variable),
            shape_label(&dataset.shape),
            dataset.raw_bytes.to_string(),
            number(dataset.raw_bytes as f64 / trial.footprint.stored_bytes as f64),
            trial.layout.published_layout.as_deref().map(text).unwrap_or_default(),
            trial.layout.kind.name().into(),
        ];
        vec![[cells(FOOTPRINT, &trial.footprint), own].concat()]
    })
}

/// `correlations.csv`.
pub fn correlations<'a>(comparisons: impl Iterator<Item = &'a Comparison<'a>>) -> io::Result<Vec<u8>> {
    let rows = comparisons.flat_map(|comparison| {
        comparison.tasks.iter().map(|task| {
            let correlation = task.correlation();
            let end = |side: usize| number(correlation.and_then(|it| Some(it.interval?[side])));
            vec![
                text(&comparison.dataset.name),
                text(task.name),
                text(task.condition.storage),
                task.condition.modelled.to_string(),
                task.condition.cache.name().into(),
                task.pairs.len().to_string(),
                number(correlation.map(|it| it.value)),
                end(0),
                end(1),
                task.condition.client.name().into(),
            ]
        })
    });
    encode(
        &[
            "dataset",
            "workload",
            "storage",
            "modelled",
            "cache",
            "layouts",
            "rank_correlation",
            "ci_low",
            "ci_high",
            "client",
        ],
        rows,
    )
}

/// A table whose rows begin with the dataset and the layout.
fn per_trial(
    results: &Results,
    header: Vec<&str>,
    rows: impl Fn(&Dataset, &Trial) -> Vec<Vec<String>>,
) -> io::Result<Vec<u8>> {
    let trials =
        results.datasets.iter().flat_map(|dataset| dataset.trials.iter().map(move |it| (dataset, it)));
    let rows = trials.flat_map(|(dataset, trial)| {
        let whole = |row| [vec![text(&dataset.name)], cells(LAYOUT, &trial.layout), row].concat();
        rows(dataset, trial).into_iter().map(whole)
    });
    encode(&[vec!["dataset"], names(LAYOUT), header].concat(), rows)
}

fn encode(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> io::Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(header)?;
    for row in rows {
        writer.write_record(row)?;
    }
    writer.into_inner().map_err(csv::IntoInnerError::into_error)
}

fn names<T>(columns: &[Column<T>]) -> Vec<&'static str> {
    columns.iter().map(|(name, _)| *name).collect()
}

fn cells<T>(columns: &[Column<T>], row: &T) -> Vec<String> {
    columns.iter().map(|(_, cell)| cell(row)).collect()
}

/// A leading apostrophe keeps a spreadsheet from running text as a formula.
fn text(text: &str) -> String {
    let formula = text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with(['\t', '\r']);
    if formula { format!("'{text}") } else { text.into() }
}

/// Six significant digits, but every digit of a whole part that is longer.
fn number(value: impl Into<Option<f64>>) -> String {
    let rounded = |value: f64| if value.abs() < 1e5 { significant(value, 6) } else { value.round() };
    optional(value.into().filter(|value| value.is_finite()).map(rounded))
}

fn optional(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}
