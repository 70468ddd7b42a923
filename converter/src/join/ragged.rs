//! Joins CF's ragged arrays (CF 1.11, section 9.3), so that each sample stays with its station or trajectory.
//!
//! The instances (stations, trajectories) of all files are matched by their identifier. The samples of a contiguous
//! array are regrouped by instance, and the counts added up. Those of an indexed array follow one another, and are
//! renumbered.

use std::collections::HashMap;

use super::axis::{Axis, Steps};
use super::compare::first_difference;
use super::dimension::JoinedDimension;
use super::keys::{Keys, key};
use super::rows;
use super::runs::{Run, RunsBuilder};
use super::survey::Survey;
use crate::Result;
use crate::model::{Finding, Number};

/// A count variable or an index variable, which ties samples to instances.
pub(super) struct Link {
    pub variable: usize,
    pub instances: String,
    pub samples: String,
    /// For a count variable, its values in the series.
    pub counts: Option<Vec<u64>>,
}

/// The links whose two dimensions are both in use.
pub(super) fn links(survey: &Survey) -> Vec<Link> {
    let mut links = Vec::new();
    for (index, variable) in survey.variables.values().enumerate().filter(|(_, it)| !rows::is_count(it)) {
        let [own] = &variable.array.dimensions[..] else { continue };
        let named = |attribute| {
            let name = variable.attributes.text(attribute)?.trim().rsplit('/').next()?;
            let is_used = name != own.name && survey.variables.values().any(|it| it.has_dimension(name));
            (is_used && variable.file_arrays.iter().all(|&it| variable.encoding(it).is_some()))
                .then(|| name.to_owned())
        };
        if let Some(samples) = named("sample_dimension") {
            links.push(Link {
                variable: index,
                instances: own.name.clone(),
                samples,
                counts: Some(Vec::new()),
            });
        } else if let Some(instances) = named("instance_dimension") {
            links.push(Link { variable: index, instances, samples: own.name.clone(), counts: None });
        }
    }
    links
}

/// The dimensions that `links` tie together.
pub(super) fn dimension_names(links: &[Link]) -> Vec<&str> {
    let names: indexmap::IndexSet<_> = links.iter().flat_map(|it| [&*it.instances, &*it.samples]).collect();
    names.into_iter().collect()
}

/// Refuses to sort or thin the steps of one file along `axes`, where that would part samples from their instances.
pub(super) fn require_same_order(survey: &Survey, axes: &[Axis]) -> Result<()> {
    for link in links(survey) {
        let is_count = link.counts.is_some();
        for axis in
            axes.iter().filter(|it| it.name() == link.instances || (is_count && it.name() == link.samples))
        {
            let runs = axis.steps.runs.all();
            // A gap has no samples, so it does no harm to counts.
            let may_have_gaps = is_count && axis.name() == link.instances;
            let follow = |next, it: &Run| {
                (it.first == next && (may_have_gaps || it.start == next)).then_some(next + it.length)
            };
            if runs.iter().try_fold(0, follow) != Some(axis.dimension.steps(0)) {
                return Err(survey.files.place(0, survey.variables[link.variable].path()).error(
                    format!(
                        "ties samples to the steps of {} in their present order, which would change",
                        axis.name()
                    ),
                    "Convert the file without --concat, --overlap and --every.",
                ));
            }
        }
    }
    Ok(())
}

/// The axis of each of the linked `dimensions`. Fills in the counts of `links`.
pub(super) fn arrange(
    survey: &Survey,
    links: &mut [Link],
    mut dimensions: Vec<JoinedDimension>,
    notes: &mut Vec<Finding>,
) -> Result<Vec<Axis>> {
    let (order, mut axes) = (file_order(survey, links, notes)?, Vec::<Axis>::new());
    while !dimensions.is_empty() {
        let counting = |dimension: &JoinedDimension| -> Vec<_> {
            (0..links.len())
                .filter(|&it| links[it].counts.is_some() && links[it].samples == dimension.name)
                .collect()
        };
        let instances = |link: usize| axes.iter().position(|it| it.name() == links[link].instances);
        let ready = dimensions.iter().enumerate().find_map(|(position, it)| match counting(it)[..] {
            [] => Some((position, None)),
            [link] => Some((position, Some((link, instances(link)?)))),
            _ => None,
        });
        let Some((position, counted)) = ready else {
            let variable = &survey.variables[links[0].variable];
            let problem =
                format!("the samples along {} are not counted by exactly one variable", dimensions[0].name);
            let place = survey.files.place(variable.file_arrays[0].file, variable.path());
            return Err(place.error(problem, "Leave the other count variables out with --drop."));
        };
        let dimension = dimensions.remove(position);
        let steps = match counted {
            Some((link, instances)) => {
                regrouped(survey, &mut links[link], &axes[instances], &dimension, &order)?
            }
            None if links.iter().any(|it| it.samples == dimension.name) => {
                one_after_another(&dimension, &order)
            }
            None => by_identifier(survey, &dimension, &order)
                .unwrap_or_else(|| one_after_another(&dimension, &order)),
        };
        let keys = Keys::Positions(vec![0; dimension.lengths.len()]);
        axes.push(Axis { dimension, keys, steps, regular: None });
    }
    Ok(axes)
}

/// The files by the time of their first sample, or else by name.
fn file_order(survey: &Survey, links: &[Link], notes: &mut Vec<Finding>) -> Result<Vec<u32>> {
    let mut order: Vec<_> = (0..survey.files.inputs.len() as u32).collect();
    let mut variables = survey.variables.values();
    let Some(time) =
        variables.find(|it| it.time().is_some() && links.iter().any(|link| it.has_dimension(&link.samples)))
    else {
        return Ok(order);
    };
    let mut periods = vec![None::<(i128, i128)>; order.len()];
    for (&file_array, encoding) in time.file_arrays.iter().filter_map(|it| Some((it, time.encoding(*it)?))) {
        let (header, units, period) =
            (time.header(file_array), encoding.time(), &mut periods[file_array.file as usize]);
        for slab in header.slabs(&header.whole()) {
            let elements = time.read(&survey.files, file_array, &slab)?;
            for instant in elements.iter().filter_map(|it| key(encoding, units, it)?.whole()) {
                *period =
                    Some(period.map_or((instant, instant), |it| (it.0.min(instant), it.1.max(instant))));
            }
        }
    }
    order.sort_by_key(|&file| periods[file as usize]);
    let mut overlapping = None;
    for pair in order.windows(2) {
        let Some((a, b)) = periods[pair[0] as usize].zip(periods[pair[1] as usize]) else { continue };
        if a == b && are_copies(survey, pair[0], pair[1])? {
            let problem = format!("has the same samples as {}", survey.files.name(pair[0]));
            return Err(survey.files.place(pair[1], time.path()).error(problem, "Leave one of the two out."));
        }
        overlapping = overlapping.or((b.0 <= a.1).then_some([pair[0], pair[1]]));
    }
    if let Some([a, b]) = overlapping.map(|pair| pair.map(|file| survey.files.base_name(file))) {
        notes.push(Finding::remark(
            time.path(),
            format!("the times of {a} and {b} overlap; all samples are kept"),
        ));
    }
    Ok(order)
}

fn are_copies(survey: &Survey, a: u32, b: u32) -> Result<bool> {
    for variable in survey.variables.values() {
        let boxes =
            match [a, b].map(|file| variable.in_file(file).map(|it| (it, variable.header(it).whole()))) {
                [None, None] => continue,
                [Some(a), Some(b)] if a.1 == b.1 => [a, b],
                _ => return Ok(false),
            };
        if first_difference(&survey.files, variable, boxes, 0.0)?.is_some() {
            return Ok(false);
        }
    }
    Ok(true)
}

fn one_after_another(dimension: &JoinedDimension, order: &[u32]) -> Steps {
    let (mut runs, mut length) = (RunsBuilder::default(), 0);
    for &file in order {
        runs.add(Run { file, start: length, first: 0, length: dimension.steps(file) });
        length += dimension.steps(file);
    }
    Steps { length, runs: runs.finish(), ..Steps::default() }
}

/// One step for each identifier, in the order in which they first occur. None unless every instance has one.
fn by_identifier(survey: &Survey, dimension: &JoinedDimension, order: &[u32]) -> Option<Steps> {
    let along = || {
        let all = survey.variables.values().enumerate();
        all.filter(|(_, it)| it.has_dimension(&dimension.name) && dimension.is_per_step(it))
    };
    let named = || along().find(|(_, it)| it.array.name() == dimension.name);
    let (index, _) = along().find(|(_, it)| it.attributes.mentions("cf_role")).or_else(named)?;
    let keys = Keys::of(survey, dimension, index).ok()?;
    let (mut places, mut runs) = (HashMap::new(), RunsBuilder::default());
    for &file in order.iter().filter(|&&file| dimension.steps(file) > 0) {
        let mut occurrences = HashMap::<String, u32>::new();
        for (key, first) in keys.read(survey, dimension, file).ok()?.into_iter().zip(0..) {
            let seen = occurrences.entry(keys.show(key)).or_default();
            *seen += 1;
            let next = places.len() as u64;
            runs.add(Run {
                file,
                start: *places.entry((keys.show(key), *seen)).or_insert(next),
                first,
                length: 1,
            });
        }
    }
    Some(Steps { length: places.len() as u64, runs: runs.finish(), ..Steps::default() })
}

/// The samples of each instance together, file by file. Samples that no instance counts come last.
fn regrouped(
    survey: &Survey,
    link: &mut Link,
    instances: &Axis,
    samples: &JoinedDimension,
    order: &[u32],
) -> Result<Steps> {
    let variable = &survey.variables[link.variable];
    let (mut totals, mut rows) = (vec![0; instances.steps.length as usize], Vec::new());
    for &file in order {
        let refuse = |problem: String| {
            survey.files.place(file, variable.path()).error(problem, "Repair the file, or leave it out.")
        };
        let Some((file_array, encoding)) =
            variable.in_file(file).and_then(|it| Some((it, variable.encoding(it)?)))
        else {
            if samples.steps(file) > 0 {
                return Err(refuse(format!(
                    "is absent, so nothing says whose the samples along {} are",
                    samples.name
                )));
            }
            continue;
        };
        survey.require_memory(2 * instances.dimension.steps(file) * size_of::<(u64, Run)>() as u64)?;
        let elements = variable.read(&survey.files, file_array, &variable.header(file_array).whole())?;
        let (mut counts, mut first) = (Vec::new(), 0_u64);
        for element in elements.iter() {
            let count = encoding.value(element).unwrap_or(Number::Integer(0));
            let length = count.whole().and_then(|it| u64::try_from(it).ok());
            let length =
                length.filter(|it| first.saturating_add(*it) <= samples.steps(file)).ok_or_else(|| {
                    refuse(format!(
                        "its counts do not fit the {} samples along {}",
                        samples.steps(file),
                        samples.name
                    ))
                })?;
            counts.push((first, length));
            first += length;
        }
        for run in instances.steps.runs.of(file) {
            for (instance, &(first, length)) in run.steps().zip(&counts[run.first as usize..]) {
                totals[instance as usize] += length;
                rows.extend((length > 0).then_some((instance, Run { file, start: 0, first, length })));
            }
        }
        rows.push((u64::MAX, Run { file, start: 0, first, length: samples.steps(file) - first }));
    }
    rows.sort_by_key(|(instance, _)| *instance);
    let (mut runs, mut length) = (RunsBuilder::default(), 0);
    for (_, run) in rows {
        runs.add(Run { start: length, ..run });
        length += run.length;
    }
    link.counts = Some(totals);
    Ok(Steps { length, runs: runs.finish(), ..Steps::default() })
}
