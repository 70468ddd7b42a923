//! The commands that a report shows.

use zarrsmith_converter::internals::Cuts;
use zarrsmith_converter::{IndexRange, redact, shape_label};

use crate::results::{ContestantKind, Layout};
use crate::study::{DatasetSpec, Located};

/// The command with these `arguments` as it can be pasted into a shell, but for the secrets in its URLs.
pub fn line(arguments: &[String]) -> String {
    let quoted = arguments
        .iter()
        .map(|it| redact(it))
        .map(|it| shlex::try_quote(&it).map(Into::into).unwrap_or(it.clone()));
    ["zarrsmith".into()].into_iter().chain(quoted).collect::<Vec<_>>().join(" ")
}

/// The conversion that gives the `variable` of a dataset this `layout`. `input_flags` say how to read the sources.
pub fn to_make(
    layout: &Layout,
    variable: &str,
    dataset: &Located<DatasetSpec>,
    input_flags: &[String],
) -> Option<String> {
    let DatasetSpec { sources, at, selection, .. } = &dataset.spec;
    let as_path = |path: &String| if path.starts_with('-') { format!("./{path}") } else { path.clone() };
    let mut words: Vec<_> = ["convert".into()].into_iter().chain(sources.iter().map(as_path)).collect();
    match layout.kind {
        ContestantKind::Source => return None,
        ContestantKind::References => words.extend(["references.json".into(), "--virtual".into()]),
        ContestantKind::Store => words.extend(["out.zarr".into()].into_iter().chain(flags(layout, variable))),
    }
    words.extend(at.iter().map(|at| format!("--at={at}")));
    // On the command line, the selection is among the input flags.
    if dataset.origin.is_some() {
        words.extend(selection.group.iter().map(|group| format!("--group={group}")));
        words.extend(selection.ranges.iter().map(|IndexRange { dimension, start, stop }| {
            let [start, stop] = [start, stop].map(|end| end.map(|it| it.to_string()).unwrap_or_default());
            format!("--select={dimension}={start}:{stop}")
        }));
    }
    Some(line(&[&words, input_flags].concat()))
}

fn flags(layout: &Layout, variable: &str) -> Vec<String> {
    let mut shapes = [Some(shape_label(&layout.chunks)), layout.shards.as_deref().map(shape_label)];
    if let Some(rectilinear) = &layout.rectilinear {
        let axis = |cuts: &Cuts| match &cuts.lengths()[..] {
            [] => cuts.longest().to_string(),
            lengths => lengths.iter().map(u64::to_string).collect::<Vec<_>>().join("+"),
        };
        shapes[usize::from(layout.shards.is_some())] =
            Some(rectilinear.grid().0.iter().map(axis).collect::<Vec<_>>().join(","));
    }
    let [chunks, shards] = shapes.map(|shape| shape.map(|it| format!("/{variable}:{it}")));
    // The label of a codec is its name, followed by its shuffle if that is not the usual one.
    let (codec, shuffle) = layout.codec.split_once(' ').unwrap_or((&layout.codec, ""));
    let shuffle = (!shuffle.is_empty()).then(|| if shuffle == "bit shuffle" { "bit" } else { "none" }.into());
    let flags = [
        ("--chunks", chunks),
        ("--shards", shards),
        ("--codec", Some(codec.into())),
        ("--shuffle", shuffle),
        ("--zarr-format", layout.zarr_format.filter(|format| *format == 2).map(|it| it.to_string())),
        ("--precision", layout.precision.map(|budget| format!("/{variable}:{budget}"))),
    ];
    flags.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?])).flatten().collect()
}
