//! What the user should know beside the advised layout, in sentences. Pure.

use zarrsmith_converter::{ZarrFormat, shape_label};

use super::advice::{Advice, CodecName, Contender, TwoStores};
use super::choice;
use super::estimate::uses_zarr_python;
use crate::report::units::Unit;

/// The usual readers that cannot open such a store. `tests/test_readers.py` holds the facts.
pub(super) fn shut_out(format: ZarrFormat, has_shards: bool, codec: &CodecName) -> Vec<&'static str> {
    let is_v3 = format == ZarrFormat::V3;
    let readers =
        [("GDAL before 3.13", has_shards), ("netCDF-C", is_v3 || is_gzip(codec)), ("zarr-python 2", is_v3)];
    readers.into_iter().filter(|(_, is_shut_out)| *is_shut_out).map(|(name, _)| name).collect()
}

fn is_gzip(codec: &CodecName) -> bool {
    codec.codec.starts_with("gzip")
}

/// `plain` is the best layout without shards.
pub(super) fn all(advice: &Advice, plain: Option<&Contender>) -> Vec<String> {
    let two_stores = advice.two_stores.as_ref().map(|it| two_stores(advice, it));
    [auto(advice), readers(advice, plain), older_releases(advice), two_stores, price(advice)]
        .into_iter()
        .flatten()
        .collect()
}

fn time(ms: f64) -> String {
    Unit::Milliseconds.show(ms)
}

fn flags(layout: &Contender) -> String {
    let shards = layout.shards.as_ref().map(|it| format!(" --shards {}", shape_label(it)));
    format!("--chunks {}{}", shape_label(&layout.chunks), shards.unwrap_or_default())
}

fn auto(advice: &Advice) -> Option<String> {
    let rank = advice.layouts.iter().position(|it| it.reason == "auto")?;
    let (auto, advised) = (&advice.layouts[rank], &advice.layouts[0]);
    let times = format!("the mix takes {} instead of {}", time(auto.latency_ms), time(advised.latency_ms));
    Some(match advice.auto_is_enough {
        true if rank == 0 => "--chunks auto is good enough: it gives these chunks.".into(),
        true => format!("--chunks auto is good enough: {times}."),
        false if choice::is_auto_enough(auto.latency_ms, advised.latency_ms) => {
            format!("--chunks auto is as quick, but its {} objects are more than allowed.", auto.objects)
        }
        false => format!("With --chunks auto {times}."),
    })
}

fn readers(advice: &Advice, plain: Option<&Contender>) -> Option<String> {
    let names = match &advice.shuts_out[..] {
        [] => return None,
        [only] => (*only).to_owned(),
        [others @ .., last] => format!("{} and {last}", others.join(", ")),
    };
    let changes = [
        (advice.zarr_format == ZarrFormat::V3).then_some("--zarr-format 2"),
        is_gzip(&advice.codec).then_some("--codec blosc-zstd"),
    ];
    let changes = changes.into_iter().flatten().collect::<Vec<_>>().join(" ");
    let remedy = match (&advice.shards, plain) {
        (None, _) => format!("pass {changes}"),
        (Some(_), Some(plain)) => {
            format!(
                "pass {changes} {} without shards; the mix then takes {}",
                flags(plain),
                time(plain.latency_ms)
            )
        }
        (Some(_), None) => format!("ask for advice with {changes}"),
    };
    Some(format!("{names} cannot read this store. If that matters, {remedy}."))
}

fn older_releases(advice: &Advice) -> Option<String> {
    let version = advice.client_version.as_ref()?;
    (advice.shards.is_some() && uses_zarr_python(advice.client))
        .then(|| format!("These times are for {version}. Earlier releases can be far slower on shards."))
}

fn two_stores(advice: &Advice, two: &TwoStores) -> String {
    let [first, second] = two.layouts.map(|it| flags(&advice.layouts[it]));
    let price = two.usd_per_month.map(|usd| format!(", for ${usd:.2} a month"));
    format!(
        "Two stores would serve this mix in {} instead of {}: one with {first}, and one with {second}. Together they hold {}{}.",
        time(two.latency_ms),
        time(advice.layouts[0].latency_ms),
        Unit::Bytes.show(two.stored_bytes as f64),
        price.unwrap_or_default()
    )
}

fn price(advice: &Advice) -> Option<String> {
    let advised = &advice.layouts[0];
    let (all, requests) = (advised.usd_per_month?, advised.cost_usd? * advice.queries_per_month);
    Some(format!(
        "This variable costs ${all:.2} a month: ${:.2} to store, and ${requests:.2} for {} queries (--queries-per-month).",
        (all - requests).max(0.0),
        Unit::Count.show(advice.queries_per_month)
    ))
}
