//! The top of a dataset's part of the page: which layout to take, and the command that makes it.

use maud::{Markup, html};

use super::analysis::{Compromise, Condition, Ranking, distinct};
use super::units::Unit;
use crate::results::{ContestantKind, Dataset, Trial, Workload};

/// More tied layouts than this are counted and not named.
const MOST_NAMED_TIES: usize = 2;

/// Nothing for a dataset without reads.
pub fn render(dataset: &Dataset) -> Markup {
    let conditions = Condition::all(dataset);
    let Some(&first) = conditions.first() else { return Markup::default() };
    let mut workloads = distinct(conditions.iter().flat_map(|it| it.workloads(dataset)));
    workloads.sort_by_key(|it| *it == Workload::OPEN);
    let compromises: Vec<_> = conditions.iter().map(|it| Compromise::new(dataset, *it)).collect();
    html! {
        div.table { table.answer {
            thead { tr {
                th scope="col" { "Fastest layout" }
                @for condition in &conditions { th scope="col" { (condition.client) small { (condition.place()) } } }
            } }
            tbody {
                @for workload in workloads {
                    tr {
                        th scope="row" { (workload) }
                        @for condition in &conditions {
                            td { @if let Some(it) = Ranking::new(dataset, *condition, workload) { (fastest(&it)) } }
                        }
                    }
                }
                @if compromises.iter().flatten().any(|it| it.workloads.len() > 1) {
                    tr.compromise {
                        th scope="row" { "Best compromise" }
                        @for compromise in &compromises {
                            td { @if let Some(it) = compromise { (it.trial.layout.label) small { (lag(it)) } } }
                        }
                    }
                }
            }
        } }
        @if let Some(compromise) = &compromises[0] {
            @if let Some(command) = &compromise.trial.layout.command {
                p { "This makes the best layout for " (list(&compromise.workloads)) ", as read by " (first) ":" }
                pre { (command) }
            }
        }
        @if let Some(sentence) = on_references(dataset, first) { p { (sentence) } }
    }
}

fn fastest(ranking: &Ranking<'_>) -> Markup {
    let names: Vec<_> = ranking.tied.iter().map(|trial| trial.layout.label.as_str()).collect();
    html! {
        (ranking.best.0.layout.label)
        small {
            (Unit::Milliseconds.show(ranking.best.1))
            @match names.len() {
                0 => {}
                1..=MOST_NAMED_TIES => { ", tied with " (list(&names)) }
                count => { ", tied with " (count) " others" }
            }
        }
    }
}

fn lag(compromise: &Compromise<'_>) -> String {
    match compromise.lag > 1.0 {
        true => format!("at worst {} the fastest", Unit::Times.show(compromise.lag)),
        false => "the fastest at each".into(),
    }
}

/// Whether converting pays: the references' times as multiples of the fastest store's.
fn on_references(dataset: &Dataset, condition: Condition<'_>) -> Option<String> {
    let least = |workload, is_wanted: fn(&Trial) -> bool| {
        let trials = dataset.trials.iter().filter(|trial| is_wanted(trial));
        trials.filter_map(|trial| condition.latency(trial, workload)).reduce(f64::min)
    };
    let ratio = |workload| {
        let references = least(workload, |it| it.layout.kind == ContestantKind::References)?;
        let store = least(workload, |it| it.layout.kind == ContestantKind::Store)?;
        Some(format!("{} as long for {workload}", Unit::Times.show(references / store)))
    };
    let ratios: Vec<_> = condition.queries(dataset).into_iter().filter_map(ratio).collect();
    (!ratios.is_empty()).then(|| {
        format!(
            "Virtual references need no copy of the data. Beside the fastest store, they take {}.",
            list(&ratios)
        )
    })
}

/// `a, b and c`.
fn list(items: &[impl AsRef<str>]) -> String {
    let items: Vec<_> = items.iter().map(AsRef::as_ref).collect();
    match items.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => items.concat(),
    }
}
