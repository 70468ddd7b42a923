//! `index.html`: one file that needs no network and runs no script. maud escapes every text.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use zarrsmith_converter::shape_label;

use super::analysis::{Condition, distinct, extremes, interval};
use super::answer;
use super::figures::Topic;
use super::published::Comparison;
use super::units::{Unit, duration, significant};
use crate::results::{Dataset, Results, Timing, Trial};

/// One dataset's part of the page.
pub struct Section<'a> {
    pub dataset: &'a Dataset,
    /// SVG documents.
    pub figures: Vec<(Topic, String)>,
    pub comparison: Option<Comparison<'a>>,
}

/// The page. `compared` says whether the published study's table was given.
pub fn render(results: &Results, sections: &[Section<'_>], compared: bool) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { (results.title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { (results.title) }
                nav {
                    @for (index, section) in sections.iter().enumerate() {
                        a href={ "#dataset-" (index) } { (section.dataset.name) } " "
                    }
                    a href="#method" { "Method and hardware" }
                }
                @if compared && sections.iter().all(|section| section.comparison.is_none()) {
                    p.note { "No layout and workload of this study is in the published table, so nothing is compared." }
                }
                @for (index, section) in sections.iter().enumerate() {
                    h2 id={ "dataset-" (index) } { (section.dataset.name) }
                    (section.render())
                }
                h2 #method { "Method and hardware" }
                (method(results))
            }
        }
    };
    page.into_string()
}

impl Section<'_> {
    fn render(&self) -> Markup {
        let dataset = self.dataset;
        let timings = dataset.trials.iter().flat_map(|trial| {
            trial.reads.iter().map(|it| &it.timing).chain(trial.writes.iter().map(|it| &it.timing))
        });
        let (noisy, all) = (timings.clone().filter(|timing| timing.noisy).count(), timings.count());
        html! {
            (answer::render(dataset))
            p.note {
                (dataset.variable) " holds " (shape_label(&dataset.shape)) " (" (dataset.dimensions.join(", ")) ") values of "
                (dataset.data_type) ", " (bytes(dataset.raw_bytes)) " before compression. A layout is written as its "
                "chunk shape in that order of axes, then its shard shape after a slash. Two layouts are tied where the 95% "
                "confidence intervals of their median times overlap."
            }
            @if noisy > 0 {
                p.note { (noisy) " of " (all) " timings rest on few queries, or vary much. The tables mark them as noisy." }
            }
            details {
                summary { "What each workload does" }
                dl { @for workload in &dataset.workloads { dt { (workload.name) } dd { (workload.description) } } }
            }
            (self.topic(Topic::Idea, "Why the layout matters", Markup::default))
            (self.topic(Topic::Speed, "How long queries take", || reads(dataset)))
            (self.topic(Topic::Cause, "Waste, requests and memory", Markup::default))
            (self.topic(Topic::Store, "What a layout takes to store and to make", || layouts(dataset)))
            (self.topic(Topic::Writes, "What edits cost", || writes(dataset)))
            @if let Some(comparison) = &self.comparison {
                (self.topic(Topic::Published, "Beside the published study", || published(comparison)))
            }
        }
    }

    fn topic(&self, topic: Topic, heading: &str, tables: impl Fn() -> Markup) -> Markup {
        let figures: Vec<_> = self.figures.iter().filter(|it| it.0 == topic).map(|it| &it.1).collect();
        html! {
            @if !figures.is_empty() {
                h3 { (heading) }
                // plotters has escaped the text inside.
                @for svg in figures { figure { (PreEscaped(svg)) } }
                (tables())
            }
        }
    }
}

fn method(results: &Results) -> Markup {
    let hardware = &results.hardware;
    let reads = results.datasets.iter().flat_map(|it| &it.trials).flat_map(|it| &it.reads);
    let clients =
        distinct(reads.filter(|it| !it.client_version.is_empty()).map(|it| (it.client, &it.client_version)));
    html! {
        pre { (results.command) }
        dl {
            dt { "Processor" } dd { (hardware.cpu) ", " (hardware.cores) " cores" }
            dt { "Memory" } dd { (bytes(hardware.memory_bytes)) }
            dt { "System" } dd { (hardware.os) }
            dt { "Disk" } dd { (hardware.disk) }
            @for (client, version) in clients { dt { "Client “" (client) "”" } dd { (version) } }
            @for storage in &results.storages { dt { "Storage “" (storage.name) "”" } dd { (storage.description) } }
        }
        @for note in &results.notes { p { (note) } }
        p.note { "reads.csv, layouts.csv and writes.csv beside this page hold every figure, and plots/ every picture." }
    }
}

/// A table that unfolds, and starts open if it is short.
fn table(summary: &str, header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> Markup {
    let rows: Vec<_> = rows.collect();
    html! {
        details open[rows.len() <= 16] {
            summary { (summary) }
            div.table { table {
                thead { tr { @for name in header { th scope="col" { (name) } } } }
                tbody { @for row in rows { tr { @for cell in row { td { (cell) } } } } }
            } }
        }
    }
}

fn reads(dataset: &Dataset) -> Markup {
    let header = [
        "layout",
        "workload",
        "median",
        "95% interval",
        "95th percentile",
        "chunks touched",
        "requests",
        "fetched",
        "amplification",
        "peak memory",
        "price of 1000",
    ];
    let row = |condition: Condition<'_>, trial: &Trial, workload| {
        let read = condition.read(trial, workload)?;
        Some(vec![
            trial.layout.label.clone(),
            read.workload.clone(),
            median(&read.timing),
            optional(read.timing.ci_low_ms, |_| {
                interval(&read.timing).map(|it| Unit::Milliseconds.show(it)).join(" to ")
            }),
            Unit::Milliseconds.show(read.timing.p95_ms),
            Unit::Count.show(read.chunks_touched),
            optional(read.requests, |it| Unit::Count.show(it)),
            optional(read.bytes_fetched, |it| Unit::Bytes.show(it)),
            Unit::Times.show(read.read_amplification),
            optional(read.peak_memory_bytes, bytes),
            optional(read.cost_usd, price),
        ])
    };
    html! {
        @for condition in Condition::all(dataset) {
            @let rows = condition.workloads(dataset).into_iter().flat_map(|workload| {
                dataset.trials.iter().filter_map(move |trial| row(condition, trial, workload))
            });
            (table(&format!("Table of reads: {condition}"), &header, rows))
        }
    }
}

fn layouts(dataset: &Dataset) -> Markup {
    let header =
        ["layout", "codec", "chunk size", "objects", "stored", "edge waste", "conversion", "its peak memory"];
    let row = |Trial { layout, footprint, .. }: &Trial| {
        vec![
            layout.label.clone(),
            layout.codec.clone(),
            bytes(footprint.chunk_bytes),
            footprint.objects.to_string(),
            bytes(footprint.stored_bytes),
            format!("{:.1}%", 100.0 * footprint.edge_waste),
            optional(footprint.conversion_s, duration),
            optional(footprint.conversion_peak_memory_bytes, bytes),
        ]
    };
    table("Table of layouts", &header, dataset.trials.iter().map(row))
}

fn writes(dataset: &Dataset) -> Markup {
    let header = [
        "layout",
        "edit",
        "storage",
        "median",
        "objects rewritten",
        "bytes rewritten",
        "amplification",
        "price of 1000",
    ];
    let rows = dataset.trials.iter().flat_map(|trial| {
        trial.writes.iter().map(|write| {
            vec![
                trial.layout.label.clone(),
                write.workload.clone(),
                format!("{}{}", write.storage, if write.modelled { " (modelled)" } else { "" }),
                median(&write.timing),
                Unit::Count.show(write.objects_rewritten),
                Unit::Bytes.show(write.bytes_rewritten),
                Unit::Times.show(write.write_amplification),
                optional(write.cost_usd, price),
            ]
        })
    });
    table("Table of edits", &header, rows)
}

fn published(comparison: &Comparison<'_>) -> Markup {
    let Comparison { dataset, tasks, conversions } = comparison;
    let conditions = distinct(tasks.iter().map(|task| task.condition));
    let names: Vec<_> = conditions.iter().map(Condition::to_string).collect();
    let header: Vec<_> = ["task"].into_iter().chain(names.iter().map(String::as_str)).collect();
    let correlations = distinct(tasks.iter().map(|task| task.name)).into_iter().map(|name| {
        let cells = conditions.iter().map(|condition| {
            let task = tasks.iter().find(|task| task.name == name && task.condition == *condition);
            optional(
                task.and_then(|it| Some((it.correlation()?, it.pairs.len()))),
                |(correlation, layouts)| format!("{correlation}, {layouts} layouts"),
            )
        });
        [name.to_owned()].into_iter().chain(cells).collect()
    });
    let span = |side: usize| {
        let time =
            |trial: &Trial| conversions.iter().find(|it| std::ptr::eq(it.0, trial)).map(|it| it.1[side]);
        extremes(dataset, time).map(|[low, high]| format!("{} to {}", duration(low.1), duration(high.1)))
    };
    let rows = conversions.iter().map(|(trial, [theirs, ours])| {
        let their_label = trial.layout.published_layout.clone().unwrap_or_default();
        vec![trial.layout.label.clone(), their_label, duration(*theirs), duration(*ours)]
    });
    html! {
        (table("Rank correlation (Spearman) of our times with theirs, and its 95% interval; 1 is the same order", &header, correlations))
        @if let (Some(theirs), Some(ours)) = (span(0), span(1)) {
            p {
                "For these layouts, their conversions took " (theirs) " and ours " (ours) ". Theirs are whole cluster "
                "jobs that read 17 GB from S3, rechunk it with rechunker and upload it. Ours convert "
                (bytes(dataset.raw_bytes)) " on the local disk of the machine described below."
            }
            (table("Table of conversion times", &["layout", "their label (time, lon, lat)", "theirs", "ours"], rows))
        }
        p.note {
            "Their figures: Nguyen, Chazaro Cortes, Dunn and Shiklomanov (2023), “Impact of Chunk Size on Read "
            "Performance of Zarr Data in Cloud-based Object Stores”, doi:10.1002/essoar.10511054.2; data under the MIT "
            "licence, doi:10.5281/zenodo.7422933."
        }
    }
}

fn median(timing: &Timing) -> String {
    format!("{}{}", if timing.noisy { "(noisy) " } else { "" }, Unit::Milliseconds.show(timing.latency_ms))
}

fn bytes(bytes: u64) -> String {
    Unit::Bytes.show(bytes as f64)
}

/// The price of a thousand queries.
fn price(dollars: f64) -> String {
    format!("${}", significant(1e3 * dollars, 2))
}

fn optional<T>(value: Option<T>, show: impl Fn(T) -> String) -> String {
    value.map_or_else(|| "–".into(), show)
}
