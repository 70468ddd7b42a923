//! The report's paragraphs on how its times were taken.

use zarrsmith_converter::Result;

use crate::measure::{Protocol, PythonClient};
use crate::results::{ClientName, Dataset, Read};
use crate::storage::{Capacity, Server, Storage};

pub fn sampling(protocol: &Protocol, threads: usize) -> String {
    let Protocol { positions, seed, warm_up, min_samples, seconds_per_workload, .. } = protocol;
    let narrow =
        protocol.wanted_interval().map(|it| format!("the median's 95% interval lay within {it}% of it, "));
    let share = protocol.total_seconds.map(|it| format!(" or its share of the study's {it} s"));
    format!(
        "Each workload ran at up to {positions} positions (seed {seed}), the same for every layout and client, on {threads} \
         threads. After {warm_up} round of warm-up, queries were timed until {}there were {} of them, or there were at \
         least {min_samples} and the workload had taken {seconds_per_workload} s{}. Every answer was checked against the \
         source. A query's time includes neither imports nor opening the store. Conversions include flushing to disk.",
        narrow.unwrap_or_default(),
        protocol.most_samples(),
        share.unwrap_or_default(),
    )
}

pub fn clients(python: &[PythonClient]) -> String {
    let native = "The native client is zarrsmith's own, on zarrs. It spends microseconds on a chunk";
    if python.is_empty() {
        return format!(
            "These are the times of the native client alone. {native}, where xarray spends about half a millisecond, so \
             small chunks look better here than most readers will find them. Pass --client xarray to time xarray."
        );
    }
    let describe = |PythonClient { spec, driver }: &PythonClient| {
        let call = match (spec.name, spec.threads) {
            (ClientName::Xarray, _) => "open_zarr(chunks=None)".into(),
            (ClientName::Dask, None) => "a plain open_zarr".into(),
            (ClientName::Dask, Some(threads)) => format!("a plain open_zarr, on {threads} threads"),
            _ => "reading the stored numbers".into(),
        };
        let fewest = spec.min_samples.map(|it| format!(", timed at least {it} times")).unwrap_or_default();
        format!("The client {} is {}: {call}{fewest}. ", spec.name, driver.version())
    };
    format!("{}{native}, and makes all edits.", python.iter().map(describe).collect::<String>())
}

/// For a storage with times behind the loopback server: what the server can do, and how near the formula comes.
pub fn network(storage: &Storage, datasets: &[Dataset]) -> Result<Option<String>> {
    let reads = datasets.iter().flat_map(|dataset| &dataset.trials).flat_map(|trial| &trial.reads);
    let reads: Vec<_> =
        reads.filter(|it| it.storage == storage.name && it.server_late_ms.is_some()).collect();
    let (Some(model), Some([_, late, latest])) = (&storage.model, range(&reads, |it| it.server_late_ms))
    else {
        return Ok(None);
    };
    let Capacity { requests_per_s, mb_s } = Server::capacity(model)?;
    let busiest = |amount: fn(&Read) -> Option<f64>| {
        range(&reads, |it| Some(1e3 * amount(it)? / it.timing.latency_ms)).map_or(0.0, |[.., most]| most)
    };
    let mut text = format!(
        "On {}, the clients in Python were measured under a simulated network: a server on this machine added the model's \
         delay and bandwidth. Without those waits it delivers {requests_per_s:.0} requests or {mb_s:.0} MB a second, and \
         the busiest queries took {:.0} and {:.0}. It began its answers {late:.2} ms late in the median workload, and \
         {latest:.2} ms in the worst, beside the model's {} ms.",
        storage.name,
        busiest(|it| it.requests),
        busiest(|it| it.bytes_fetched) / 1e6,
        model.first_byte_ms,
    );
    for client in ClientName::ALL {
        let ratio =
            |it: &Read| it.formula_ms.filter(|_| it.client == client).map(|ms| ms / it.timing.latency_ms);
        if let Some([least, median, most]) = range(&reads, ratio) {
            text += &format!(
                " For {client}, the formula gives {median:.2} times the measured time ({least:.2} to {most:.2})."
            );
        }
    }
    Ok(Some(text))
}

/// The least, the median and the most of a figure, over the rows that have it.
fn range(reads: &[&Read], figure: impl Fn(&Read) -> Option<f64>) -> Option<[f64; 3]> {
    let mut figures: Vec<_> = reads.iter().filter_map(|it| figure(it)).collect();
    figures.sort_by(f64::total_cmp);
    Some([*figures.first()?, figures[figures.len() / 2], *figures.last()?])
}
