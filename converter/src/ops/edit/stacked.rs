//! Places files whose steps have no label by the names that the store has recorded. Values never decide that.

use std::collections::HashMap;
use std::ops::Range;

use super::keys::{Run, push_run};
use super::{Edit, Incoming};
use crate::Result;
use crate::error::Place;
use crate::join::StackedFile;
use crate::model::without_query;
use crate::source::Source;

/// The sources' files among those that the store is made of.
pub struct Stack {
    /// The steps that the store has from files of the same names, and the others, which go to its end.
    pub known: Vec<Run>,
    pub new: Vec<Run>,
    /// The name, without folders, of the first file with new steps.
    pub first_new: Option<String>,
    /// The last steps of the store that came from a file whose name it does not know.
    pub unnamed: Option<Range<u64>>,
    /// The store's record once the new steps are in it.
    pub files: Vec<StackedFile>,
}

/// The recorded files, made to add up to `length`. Another tool may have cut the store or added to it.
fn fitted_to(recorded: &[StackedFile], length: u64) -> Vec<StackedFile> {
    let mut left = length;
    let rest = StackedFile { name: String::new(), steps: length };
    let cut = |file: &StackedFile| {
        let steps = file.steps.min(left);
        left -= steps;
        (steps > 0).then(|| StackedFile { name: file.name.clone(), steps })
    };
    recorded.iter().chain([&rest]).filter_map(cut).collect()
}

fn base_name(path: &str) -> &str {
    tail(path, 1)
}

/// The last `count` parts of a path or a URL.
fn tail(path: &str, count: usize) -> &str {
    let path = without_query(path).trim_end_matches('/');
    path.rmatch_indices('/')
        .nth(count - 1)
        .map_or(path, |(position, _)| &path[position + 1..])
        .trim_start_matches('/')
}

impl Edit<'_> {
    /// Matches the files of `incoming` with those of a store that has `length` steps. With `are_all_new`, none is
    /// matched.
    pub fn stack(&self, incoming: &Incoming, length: u64, are_all_new: bool) -> Result<Stack> {
        let recorded = self.provenance.join.as_ref().map_or(&[][..], |it| &it.stacked);
        let recorded = fitted_to(recorded, length);
        let (mut by_name, mut starts, mut end) = (HashMap::<_, Vec<_>>::new(), Vec::new(), 0);
        for (number, file) in recorded.iter().enumerate() {
            by_name.entry(base_name(&file.name)).or_default().push(number);
            starts.push(end);
            end += file.steps;
        }
        let unnamed = recorded.iter().zip(&starts).rfind(|(file, _)| file.name.is_empty());
        let unnamed = unnamed.map(|(file, &start)| start..start + file.steps);
        let mut locations = HashMap::<_, Vec<_>>::new();
        incoming.locations.iter().for_each(|it| locations.entry(base_name(it)).or_default().push(it));
        // An xarray dataset is no file, and every one has the same name.
        let have_names = !incoming.fitted.files().is_empty();

        let mut stack =
            Stack { known: Vec::new(), new: Vec::new(), first_new: None, unnamed, files: recorded.clone() };
        let (mut is_matched, mut from, mut last_new) = (vec![false; recorded.len()], 0, None);
        for given in incoming.fitted.stacked() {
            let base = base_name(&given.name);
            let location = locations.get(base).into_iter().flatten().find(|it| given.is(it));
            let location = location.map_or(&*given.name, |it| it.as_str());
            let namesakes = by_name.get(base).filter(|_| have_names).map_or(&[][..], Vec::as_slice);
            let matches =
                namesakes.iter().filter(|&&it| !are_all_new && !is_matched[it] && recorded[it].is(location));
            let mut known_steps = 0;
            if let Some(&number) = matches.max_by_key(|&&it| recorded[it].name.len()) {
                known_steps = recorded[number].steps;
                let has_grown = given.steps > known_steps && number + 1 == stack.files.len();
                if given.steps != known_steps && !has_grown {
                    let problem = format!(
                        "has {} steps, but {} took {known_steps} from a file of this name",
                        given.steps,
                        self.base.location()
                    );
                    return Err(
                        Place::file(location).error(problem, "If it is another file, give it another name.")
                    );
                }
                if let Some(late) = last_new {
                    let problem = format!(
                        "is new to {}, but comes before {location}, which the store has",
                        self.base.location()
                    );
                    let remedy = "Steps are added only at the end. To put it there, append this file alone.";
                    return Err(Place::file(late).error(problem, remedy));
                }
                is_matched[number] = true;
                push_run(&mut stack.known, Run { from, at: starts[number], length: known_steps });
                // More files may need more of their paths to be told apart.
                let name = std::cmp::max_by_key(&given.name, &recorded[number].name, |it| it.len()).clone();
                stack.files[number] = StackedFile { name, steps: given.steps };
            } else {
                let names = namesakes.iter().map(|&it| &recorded[it].name).chain([&given.name]);
                let parts = names.map(|it| it.split('/').count()).max().unwrap_or(1);
                let name = if have_names { tail(location, parts) } else { "" };
                stack.files.push(StackedFile { name: name.into(), steps: given.steps });
            }
            if given.steps > known_steps {
                let run = Run { from: from + known_steps, at: end, length: given.steps - known_steps };
                push_run(&mut stack.new, run);
                stack.first_new.get_or_insert_with(|| base.to_owned());
                (end, last_new) = (end + run.length, Some(location));
            }
            from += given.steps;
        }
        Ok(stack)
    }
}
