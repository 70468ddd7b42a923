//! Advice as text: the trade-offs, then the command.

use zarrsmith_bench::advise::{Advice, CodecName, CodecTrial, Contender};
use zarrsmith_bench::report::units::{duration, significant};
use zarrsmith_bench::request::AdviseReport;
use zarrsmith_converter::shown;

use crate::print::table::{counted, headings, shape, size, table};

pub fn text(answer: &AdviseReport) -> String {
    let advice = &answer.advice;
    let axes: Vec<_> = advice
        .dimensions
        .iter()
        .zip(&advice.shape)
        .map(|(name, length)| format!("{name}={length}"))
        .collect();
    let mix: Vec<_> = (advice.mix.iter())
        .map(|it| {
            vec![
                format!("  {}%", significant(100.0 * it.share, 3)),
                it.workload.clone(),
                it.description.clone(),
            ]
        })
        .collect();
    let storage =
        answer.model.as_ref().map_or("the local disk, with the store in the page cache".into(), |it| {
            format!(
                "a {} object store: {} ms to the first byte, {} MB/s a connection, {} requests at once",
                if advice.client_version.is_some() { "simulated" } else { "modelled" },
                it.first_byte_ms,
                it.connection_mb_s,
                it.concurrency
            )
        });
    let sample = match advice.sample_shape == advice.shape {
        true => "the whole variable".into(),
        false => format!("a sample of {}", shape(Some(&advice.sample_shape))),
    };
    let client = advice.client;
    let times = match &advice.client_version {
        Some(version) => format!("Reads are timed with the client {client} ({version})"),
        None if advice.measured => "Times are those of the native client".into(),
        None => format!("Reads are estimated for the client {client}"),
    };
    format!(
        "{}: {} ({}), {}, {}\n{}\nOn {storage}.\n{times}. All figures rest on {sample}.\n\n{}\n{}\n{}\n\n{}\n",
        answer.source,
        shown(&advice.variable),
        axes.join(", "),
        advice.dtype,
        size(advice.bytes),
        table(&mix),
        layouts(advice),
        codecs(advice),
        [verdict(advice)].iter().chain(&advice.remarks).cloned().collect::<Vec<_>>().join("\n"),
        answer.command
    )
}

fn mark(is_advised: bool) -> String {
    if is_advised { "*" } else { "" }.into()
}

fn layouts(advice: &Advice) -> String {
    let mut columns = headings(&["", "chunks", "shards", "chunk", "objects", "stored"]);
    columns.extend(advice.mix.iter().map(|it| it.workload.clone()));
    columns.push(if advice.modelled { "mix (modelled)" } else { "mix" }.into());
    columns.extend(advice.modelled.then(|| "a month".into()));
    let row = |(rank, it): (usize, &Contender)| {
        let mut row = vec![mark(rank == 0), shape(Some(&it.chunks)), shape(it.shards.as_ref())];
        row.extend([size(it.chunk_bytes), it.objects.to_string(), size(it.stored_bytes)]);
        row.extend(
            it.workloads.iter().map(|it| it.latency_ms).chain([it.latency_ms]).map(|ms| duration(ms / 1e3)),
        );
        row.extend(it.usd_per_month.map(|usd| format!("${usd:.2}")));
        row.extend((it.reason != "finalist").then(|| it.reason.clone()));
        row
    };
    table(&[columns].into_iter().chain(advice.layouts.iter().enumerate().map(row)).collect::<Vec<_>>())
}

fn codec_label(name: &CodecName) -> String {
    format!("{}{}", name.codec, if name.shuffle == "bit" { " with bit shuffle" } else { "" })
}

fn codecs(advice: &Advice) -> String {
    let speed = |mb_s: f64| format!("{}/s", size((1e6 * mb_s) as u64));
    let row = |it: &CodecTrial| {
        vec![
            mark(it.codec == advice.codec),
            codec_label(&it.codec),
            size(it.stored_bytes),
            speed(it.encode_mb_s),
            speed(it.decode_mb_s),
        ]
    };
    let columns = headings(&["", "codec", "stored", "one core writes", "and reads"]);
    table(&[columns].into_iter().chain(advice.codecs.iter().map(row)).collect::<Vec<_>>())
}

fn verdict(advice: &Advice) -> String {
    let shards = advice.shards.as_ref().map(|shards| format!(" in shards of {}", shape(Some(shards))));
    format!(
        "Advice: chunks of {}{} ({}) and {}.",
        shape(Some(&advice.chunks)),
        shards.unwrap_or_default(),
        counted(advice.objects, "object"),
        codec_label(&advice.codec)
    )
}
