//! Which plots a dataset gets, and what goes in each.

use zarrsmith_converter::shape_label;

use super::analysis::{Compromise, Condition, distinct, interval, opposed};
use super::idea;
use super::plot::{Caption, Drawing, Kind, Panel, Point, Scatter, Value, by_layout, cuts, small_multiples};
use super::published::{Comparison, Correlation};
use super::units::Unit;
use crate::results::{Dataset, Footprint, Read, Trial, Workload, Write};

/// The part of the page that shows a plot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Idea,
    Speed,
    Cause,
    Store,
    Writes,
    Published,
}

/// One plot.
pub struct Figure {
    /// Its file's name, after the dataset's.
    pub name: String,
    pub topic: Topic,
    pub drawing: Drawing,
}

/// Every plot for which `dataset` has figures.
pub fn all(dataset: &Dataset, comparison: Option<&Comparison<'_>>) -> Vec<Figure> {
    let mut gallery = Gallery { dataset, figures: Vec::new() };
    let conditions = Condition::all(dataset);
    if let Some(&first) = conditions.first() {
        gallery.idea(first);
    }
    for condition in conditions {
        gallery.trade_off(condition);
        gallery.latency(condition);
    }
    gallery.causes();
    gallery.store();
    gallery.precision();
    gallery.writes();
    if let Some(comparison) = comparison {
        gallery.published(comparison);
    }
    gallery.figures
}

struct Gallery<'a> {
    dataset: &'a Dataset,
    figures: Vec<Figure>,
}

fn exactly(figure: Option<f64>) -> Option<Value> {
    figure.map(|figure| Value { figure, interval: None })
}

/// Whether another point is as low on both axes, and lower on one.
fn is_beaten<T>(at: [f64; 2], points: &[(T, [f64; 2])]) -> bool {
    points.iter().any(|(_, other)| *other != at && other[0] <= at[0] && other[1] <= at[1])
}

impl<'a> Gallery<'a> {
    fn caption(&self, title: &str, note: &str) -> Caption {
        let Dataset { name, variable, shape, dimensions, data_type, .. } = self.dataset;
        let array =
            format!("{name}: {variable}, {} ({}), {data_type}.", shape_label(shape), dimensions.join(", "));
        Caption { title: title.into(), note: format!("{array} {note}") }
    }

    fn panel(&self, title: &str, unit: Unit, value: impl Fn(&'a Trial) -> Option<Value>) -> Panel {
        let values = self.dataset.trials.iter().map(|trial| value(trial).filter(|it| it.figure.is_finite()));
        Panel { title: title.into(), unit, values: values.collect() }
    }

    fn add_rows(&mut self, name: &str, topic: Topic, caption: &Caption, mut panels: Vec<Panel>) {
        let trials = &self.dataset.trials;
        let has_figure = |row: &usize| panels.iter().any(|it| it.values[*row].is_some());
        let rows: Vec<_> = (0..trials.len()).filter(has_figure).collect();
        panels.iter_mut().for_each(|it| it.values = rows.iter().map(|&row| it.values[row]).collect());
        let layouts: Vec<_> = rows.iter().map(|&row| trials[row].layout.label.as_str()).collect();
        let drawing = by_layout(caption, &layouts, panels);
        self.figures.extend(drawing.map(|drawing| Figure { name: name.into(), topic, drawing }));
    }

    fn idea(&mut self, condition: Condition<'a>) {
        let slices = idea::slices(self.dataset, condition);
        if !slices.is_empty() {
            let note = format!("A slice along two of its axes. The times are those of {condition}.");
            let drawing =
                cuts::draw(&self.caption("A query pays for every chunk that it touches", &note), &slices);
            self.figures.push(Figure { name: "chunks-touched".into(), topic: Topic::Idea, drawing });
        }
    }

    fn trade_off(&mut self, condition: Condition<'a>) {
        let Some(workloads @ [first, second]) = opposed(self.dataset, condition) else { return };
        let times =
            |trial| Some((trial, [condition.latency(trial, first)?, condition.latency(trial, second)?]));
        let times: Vec<_> = self.dataset.trials.iter().filter_map(times).collect();
        if times.len() < 2 {
            return;
        }
        let compromise = Compromise::new(self.dataset, condition);
        let point = |&(trial, at): &(&'a Trial, [f64; 2])| {
            let kind = match trial.layout.zarr_format {
                _ if compromise.as_ref().is_some_and(|it| std::ptr::eq(it.trial, trial)) => Kind::Compromise,
                _ if !is_beaten(at, &times) => Kind::Unbeaten,
                None => Kind::Source,
                Some(_) => Kind::Other,
            };
            let intervals = workloads.map(|it| condition.read(trial, it).map(|read| interval(&read.timing)));
            Point { label: &trial.layout.label, at, intervals, kind }
        };
        let caption = self.caption(
            &format!("{first} against {second}: {condition}"),
            "Lower left is better. The best compromise lags least behind the fastest. Crosses are 95% intervals.",
        );
        let axes = workloads.map(|workload| format!("{workload}, median time"));
        let points = times.iter().map(point).collect();
        let drawing = Scatter { axes, units: [Unit::Milliseconds; 2], points }.draw(&caption);
        self.figures.push(Figure {
            name: format!("trade-off-{}", condition.stem()),
            topic: Topic::Speed,
            drawing,
        });
    }

    fn latency(&mut self, condition: Condition<'a>) {
        let panel = |workload: &str| {
            self.panel(workload, Unit::Milliseconds, |trial| {
                let timing = &condition.read(trial, workload)?.timing;
                Some(Value {
                    figure: timing.latency_ms,
                    interval: timing.ci_low_ms.map(|_| interval(timing)),
                })
            })
        };
        let panels = condition.workloads(self.dataset).into_iter().map(panel).collect();
        let caption = self.caption(&format!("Latency: {condition}"), "Median time of one query.");
        self.add_rows(&format!("latency-{}", condition.stem()), Topic::Speed, &caption, panels);
    }

    /// Plots of what explains the times, each under the first condition that has the figure.
    fn causes(&mut self) {
        let dataset = self.dataset;
        let reads = || {
            dataset.trials.iter().flat_map(|trial| &trial.reads).filter(|it| it.workload != Workload::OPEN)
        };
        let mut add = |name, title, note, unit, figure: fn(&Read) -> Option<f64>| {
            let having = reads().filter(|read| figure(read).is_some()).map(Condition::of);
            let Some(condition) = having.min_by_key(|it| it.client) else { return };
            let panel = |workload| {
                self.panel(workload, unit, |trial| exactly(condition.read(trial, workload).and_then(figure)))
            };
            let panels = condition.queries(dataset).into_iter().map(panel).collect();
            self.add_rows(
                name,
                Topic::Cause,
                &self.caption(title, &format!("{note} Of {condition}.")),
                panels,
            );
        };
        let note = "Bytes decoded over bytes wanted; 1× wastes nothing.";
        add("amplification", "Read amplification", note, Unit::Times, |it| Some(it.read_amplification));
        add("requests", "Requests", "For one query, metadata apart.", Unit::Count, |it| it.requests);
        let note = "What one query needs at its peak.";
        add("memory", "Peak memory", note, Unit::Bytes, |it| it.peak_memory_bytes.map(|bytes| bytes as f64));
    }

    fn store(&mut self) {
        let panel = |title, unit, figure: fn(&Footprint) -> Option<f64>| {
            self.panel(title, unit, |trial| exactly(figure(&trial.footprint)))
        };
        let objects = vec![
            panel("objects", Unit::Count, |it| Some(it.objects as f64)),
            panel("stored size", Unit::Bytes, |it| Some(it.stored_bytes as f64)),
        ];
        let conversion = vec![
            panel("time", Unit::Milliseconds, |it| it.conversion_s.map(|seconds| 1e3 * seconds)),
            panel("peak memory", Unit::Bytes, |it| it.conversion_peak_memory_bytes.map(|bytes| bytes as f64)),
        ];
        let caption = self.caption("Objects and stored size", "The variable's data, without metadata.");
        self.add_rows("objects", Topic::Store, &caption, objects);
        let caption = self.caption("Conversion", "From the source to each layout, on the local disk.");
        self.add_rows("conversion", Topic::Store, &caption, conversion);
    }

    /// An error of zero has no place on a log axis, so the least such size stands in the caption.
    fn precision(&mut self) {
        let figures = self.dataset.trials.iter().filter(|it| it.layout.zarr_format.is_some()).map(|trial| {
            let Footprint { max_abs_error, stored_bytes, .. } = trial.footprint;
            (trial.layout.label.as_str(), [max_abs_error.unwrap_or(0.0), stored_bytes as f64])
        });
        let (rounded, exact): (Vec<_>, Vec<_>) = figures.partition(|(_, at)| at[0] > 0.0);
        if rounded.is_empty() {
            return;
        }
        let point = |&(label, at): &(&'a str, [f64; 2])| {
            let kind = if is_beaten(at, &rounded) { Kind::Other } else { Kind::Unbeaten };
            Point { label, at, intervals: [None; 2], kind }
        };
        let lossless = exact.iter().map(|(_, at)| at[1]).reduce(f64::min);
        let note = lossless.map(|it| format!("Without any error, it takes {}.", Unit::Bytes.show(it)));
        let axes = ["largest error, in the variable's units", "stored size"].map(String::from);
        let scatter =
            Scatter { axes, units: [Unit::Plain, Unit::Bytes], points: rounded.iter().map(point).collect() };
        let drawing = scatter.draw(&self.caption("Size against error", &note.unwrap_or_default()));
        self.figures.push(Figure { name: "size-against-error".into(), topic: Topic::Store, drawing });
    }

    fn writes(&mut self) {
        let writes = || self.dataset.trials.iter().flat_map(|trial| &trial.writes);
        let workloads = distinct(writes().map(|write| write.workload.as_str()));
        let storages = distinct(writes().map(|write| (write.storage.as_str(), write.modelled)));
        let mut add = |name: &str, title: &str, note, unit, figure: &dyn Fn(&Write) -> Option<f64>| {
            let panel = |workload: &&str| {
                let first =
                    |it: &Trial| it.writes.iter().filter(|it| it.workload == *workload).find_map(figure);
                self.panel(workload, unit, |trial| exactly(first(trial)))
            };
            self.add_rows(
                name,
                Topic::Writes,
                &self.caption(title, note),
                workloads.iter().map(panel).collect(),
            );
        };
        let note = "The size of the rewritten objects without compression, over bytes changed.";
        add("write-amplification", "Write amplification", note, Unit::Times, &|it| {
            Some(it.write_amplification)
        });
        for (storage, modelled) in storages {
            let title = format!("Edit latency on {storage}{}", if modelled { " (modelled)" } else { "" });
            let latency = |it: &Write| (it.storage == storage).then_some(it.timing.latency_ms);
            add(
                &format!("write-latency-{storage}"),
                &title,
                "Median time of one edit.",
                Unit::Milliseconds,
                &latency,
            );
        }
    }

    fn published(&mut self, comparison: &Comparison<'_>) {
        let note = "A dot is a layout: their time runs across and ours up, both on log scales. ρ is the rank correlation.";
        for condition in distinct(comparison.tasks.iter().map(|task| task.condition)) {
            let tasks = comparison.tasks.iter().filter(|task| task.condition == condition);
            let remark = |it: Option<Correlation>| it.map(|it| format!("ρ = {it}")).unwrap_or_default();
            let panels: Vec<_> = tasks.map(|it| (it.name, remark(it.correlation()), &it.pairs[..])).collect();
            let caption = self.caption(&format!("Nguyen et al. (2023) against {condition}"), note);
            let (name, drawing) =
                (format!("published-{}", condition.stem()), small_multiples(&caption, &panels));
            self.figures.push(Figure { name, topic: Topic::Published, drawing });
        }
        let pairs: Vec<_> =
            comparison.conversions.iter().map(|(_, seconds)| seconds.map(|it| 1e3 * it)).collect();
        if !pairs.is_empty() {
            let caption = self.caption("Our conversions against those of Nguyen et al. (2023)", note);
            let drawing =
                small_multiples(&caption, &[("conversion time", "hardware and data differ".into(), &pairs)]);
            self.figures.push(Figure {
                name: "published-conversion".into(),
                topic: Topic::Published,
                drawing,
            });
        }
    }
}
