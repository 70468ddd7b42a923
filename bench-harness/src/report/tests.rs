//! Whole reports from made-up results.

use std::fmt::Write as _;

use zarrsmith_converter::shape_label;

use super::*;
use crate::results::*;

const SHAPE: [u64; 3] = [5136, 721, 1152];

/// A contestant whose times follow from the chunks that each query touches.
fn trial(chunks: [u64; 3], workloads: &[(String, [u64; 3])]) -> Trial {
    let touched = |query: [u64; 3]| (0..3).map(|axis| query[axis].div_ceil(chunks[axis])).product::<u64>();
    let chunk_bytes = 4 * chunks.iter().product::<u64>();
    let read = |(name, query): &(String, [u64; 3]), modelled: bool| {
        let (count, wanted) = (touched(*query) as f64, 4.0 * query.iter().product::<u64>() as f64);
        let latency_ms = count * (chunk_bytes as f64 / 2e6 + if modelled { 1.0 } else { 0.02 });
        Read {
            workload: name.clone(),
            storage: if modelled { "s3" } else { "disk" }.into(),
            modelled,
            chunks_touched: count,
            requests: Some(count),
            bytes_wanted: wanted,
            read_amplification: count * chunk_bytes as f64 / wanted,
            timing: Timing {
                latency_ms,
                ci_low_ms: Some(0.9 * latency_ms),
                ci_high_ms: Some(1.1 * latency_ms),
                p95_ms: 1.4 * latency_ms,
                samples: 5,
                ..Timing::default()
            },
            peak_memory_bytes: Some(2 * chunk_bytes),
            ..Read::default()
        }
    };
    let layout = Layout {
        label: shape_label(&chunks),
        chunks: chunks.into(),
        zarr_format: Some(3),
        command: Some(format!("zarrsmith convert a.nc a.zarr --chunks {}", shape_label(&chunks))),
        published_layout: Some(shape_label(&[chunks[0], chunks[2], chunks[1]])),
        ..Layout::default()
    };
    let (objects, conversion_s) = (touched(SHAPE), Some(30.0 + touched(SHAPE) as f64 / 1e4));
    let edit = Write {
        workload: "cell".into(),
        storage: "disk".into(),
        write_amplification: chunk_bytes as f64 / 4.0,
        ..Write::default()
    };
    Trial {
        layout,
        footprint: Footprint {
            objects,
            chunk_bytes,
            stored_bytes: 1 << 33,
            conversion_s,
            ..Footprint::default()
        },
        reads: workloads.iter().flat_map(|workload| [read(workload, false), read(workload, true)]).collect(),
        writes: vec![edit],
    }
}

fn study(layouts: &[[u64; 3]], more_workloads: u32) -> Results {
    let mut workloads = vec![("timeseries".to_owned(), [5136, 1, 1]), ("map".to_owned(), [1, 721, 1152])];
    workloads.extend((1..=more_workloads).map(|it| (format!("map_mean_{}", 1 << it), [1 << it, 721, 1152])));
    let describe = |(name, query): &(String, [u64; 3])| Workload {
        name: name.clone(),
        query_start: (0..3).map(|axis| (SHAPE[axis] - query[axis]) / 3).collect(),
        query_shape: query.into(),
        ..Workload::default()
    };
    let dataset = Dataset {
        name: "soot".into(),
        variable: "BCEXTTAU".into(),
        dimensions: ["time", "lat", "lon"].map(String::from).into(),
        shape: SHAPE.into(),
        data_type: "float32".into(),
        workloads: workloads.iter().map(describe).collect(),
        trade_off: Some(["timeseries", "map"].map(String::from)),
        trials: layouts.iter().map(|&chunks| trial(chunks, &workloads)).collect(),
        ..Dataset::default()
    };
    Results { title: "A study".into(), datasets: vec![dataset], ..Results::default() }
}

fn few() -> Results {
    study(&[[1, 721, 1152], [120, 100, 50], [5136, 10, 10], [720, 100, 100], [6, 10, 50]], 2)
}

fn many() -> Results {
    let layouts = [1, 6, 12, 24, 48, 120, 720, 1440, 2160, 5136]
        .into_iter()
        .flat_map(|time| [10, 50, 100].into_iter().flat_map(move |y| [10, 50, 100].map(|x| [time, y, x])));
    study(&layouts.skip(3).collect::<Vec<_>>(), 12)
}

/// A published table, as a spreadsheet saves it, whose times rise with our modelled ones.
fn published_table(results: &Results, folder: &Path) -> PathBuf {
    let mut table = "\u{feff}layout,task,wall_s,rechunk_h\r\n".to_owned();
    for Trial { layout, reads, .. } in &results.datasets[0].trials {
        for read in reads.iter().filter(|read| read.modelled) {
            let label = layout.published_layout.as_ref().unwrap();
            write!(table, "{label} ,{}, {},0.5\r\n", read.workload, read.timing.latency_ms / 64.0).unwrap();
        }
    }
    fs::write(folder.join("published.csv"), table).unwrap();
    folder.join("published.csv")
}

fn rows(path: PathBuf) -> Vec<std::collections::HashMap<String, String>> {
    csv::Reader::from_path(path).unwrap().deserialize().map(Result::unwrap).collect()
}

#[test]
fn a_picture_leaves_out_what_it_cannot_show() {
    let (mut results, folder) = (study(&[[6, 10, 50]; 3], 0), tempfile::tempdir().unwrap());
    let trials = &mut results.datasets[0].trials;
    trials[1].reads.iter_mut().for_each(|it| it.timing.latency_ms *= 2.0);
    (trials[2].layout.label, trials[2].writes) = ("unedited".into(), Vec::new());
    write(&results, folder.path(), None).unwrap();
    let plot = |name| fs::read_to_string(folder.path().join(format!("plots/soot-{name}.svg")));
    assert!(plot("chunks-touched").is_err());
    assert!(plot("objects").unwrap().contains("unedited"));
    assert!(!plot("write-amplification").unwrap().contains("unedited"));
}

#[test]
fn a_report_holds_its_finding_plots_and_documented_columns() {
    let (results, folder) = (few(), tempfile::tempdir().unwrap());
    let page = write(&results, folder.path(), Some(&published_table(&results, folder.path()))).unwrap();
    let page = fs::read_to_string(page).unwrap();
    let answer = &page[..page.find("<svg").unwrap()];
    assert!(answer.contains("<td>5136x10x10<small>2.03 ms</small>"), "{answer}");
    assert!(answer.contains("<td>6x10x50<small>at worst 27.1× the fastest</small>"), "{answer}");
    assert!(answer.contains("<pre>zarrsmith convert a.nc a.zarr --chunks 6x10x50</pre>"), "{answer}");
    for plot in [
        "chunks-touched",
        "latency-disk",
        "trade-off-s3",
        "objects",
        "memory",
        "amplification",
        "conversion",
        "published-s3",
    ] {
        let stem = folder.path().join(format!("plots/soot-{plot}"));
        assert!(page.contains(&fs::read_to_string(stem.with_extension("svg")).unwrap()), "{plot}");
        assert!(fs::read(stem.with_extension("png")).unwrap().starts_with(b"\x89PNG"), "{plot}");
    }
    let reads = rows(folder.path().join("reads.csv"));
    assert_eq!(reads.len(), 5 * 4 * 2);
    let cells =
        ["chunks", "shards", "workload", "requests", "read_amplification"].map(|name| &reads[0][name]);
    assert_eq!(cells, ["1x721x1152", "", "timeseries", "5136", "830592"]);
    let correlations = rows(folder.path().join("correlations.csv"));
    let modelled: Vec<_> = correlations.iter().filter(|row| row["modelled"] == "true").collect();
    assert_eq!(modelled.iter().map(|row| &row["rank_correlation"]).collect::<Vec<_>>(), ["1"; 4]);

    let manual = include_str!("../../../docs/reports.md");
    for file in ["reads.csv", "layouts.csv", "writes.csv", "correlations.csv"] {
        for column in rows(folder.path().join(file))[0].keys() {
            assert!(manual.contains(&format!("`{column}`")), "{file}: {column} is not documented");
        }
    }
}

#[test]
fn layouts_whose_intervals_overlap_are_tied() {
    let results = study(&[[5136, 10, 10], [5136, 10, 11], [5136, 10, 14], [1, 721, 1152]], 0);
    let folder = tempfile::tempdir().unwrap();
    let page = fs::read_to_string(write(&results, folder.path(), None).unwrap()).unwrap();
    assert!(page.contains("5136x10x10<small>1.05 ms, tied with 5136x10x11</small>"));
    let reads = rows(folder.path().join("reads.csv"));
    let series = reads.iter().filter(|row| row["workload"] == "timeseries" && row["storage"] == "disk");
    assert_eq!(series.map(|row| &row["fastest"]).collect::<Vec<_>>(), ["true", "true", "false", "false"]);
}

#[test]
fn the_picture_slices_the_array_along_the_query_and_across_it() {
    let dataset = &few().datasets[0];
    let slices = idea::slices(dataset, analysis::Condition::all(dataset)[0]);
    let titles: Vec<_> = slices.iter().flatten().map(|it| it.title.as_str()).collect();
    assert_eq!(
        titles[..3],
        ["timeseries, fastest: 5136x10x10", "timeseries, slowest: 1x721x1152", "map, fastest: 1x721x1152"]
    );
    let shown = |row: usize| slices[row][0].axes.each_ref().map(|it| (it.name.as_str(), it.query.clone()));
    assert_eq!(shown(0), [("time", 0..5136), ("lon", 383..384)]);
    assert_eq!(shown(1), [("time", 1711..1712), ("lon", 0..1152)]);
}

#[test]
fn no_text_is_cut_off_or_overprinted_with_few_layouts_or_many() {
    let folder = tempfile::tempdir().unwrap();
    let mut wordy = few();
    wordy.datasets[0].trials.iter_mut().for_each(|trial| trial.layout.label += &", and more".repeat(30));
    for results in [study(&[[1, 1, 1]], 0), few(), wordy, many()] {
        let published = Published::read(&published_table(&results, folder.path())).unwrap();
        let dataset = &results.datasets[0];
        for figure in figures::all(dataset, published.compare(dataset).as_ref()) {
            assert_eq!(figure.drawing.illegible(), [""; 0], "{} of {}", figure.name, dataset.trials.len());
        }
    }
}

#[test]
fn a_users_text_stays_text() {
    let (mut results, folder) = (study(&[[1, 721, 1152], [5136, 10, 10]], 0), tempfile::tempdir().unwrap());
    let text = "=1+1,\"</text><script>\u{1}";
    results.title = text.into();
    results.datasets[0].name = "../../<script>".into();
    results.datasets[0].trials[0].layout.label = text.into();
    let page = fs::read_to_string(write(&results, folder.path(), None).unwrap()).unwrap();
    assert!(!page.contains("<script") && page.contains("&lt;script&gt;"));
    let plot = fs::read_to_string(folder.path().join("plots/script--objects.svg")).unwrap();
    assert!(!plot.contains('\u{1}'));
    assert_eq!(rows(folder.path().join("layouts.csv"))[0]["layout"], format!("'{text}"));
}

#[test]
fn a_bad_published_table_is_refused_with_its_cause() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("theirs.csv");
    for (table, cause) in [
        ("layout,task\n1x1x1,map\n", "wall_s`"),
        ("layout,task,wall_s\n1x1x1,map,1\n2x1x1,map,soon\n", "line: 3"),
        ("layout,task,wall_s\n1x1x1,map,NaN\n", "not a positive number"),
        ("layout,task,wall_s\n1x1x1,map,1\n1x1x1,map,2\n", "two rows"),
        ("", "no rows"),
    ] {
        fs::write(&path, table).unwrap();
        let message = check_published(&path).unwrap_err().to_string();
        assert!(message.contains("theirs.csv") && message.contains(cause), "{message}");
    }
}
