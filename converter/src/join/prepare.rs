//! What is done to each file before files are compared: rename, set attributes, unpack, label, wrap, select.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::facts::files_at_once;
use super::label::{explicit_label, inferred_label};
use super::labelled::Labelled;
use crate::engine::in_order;
use crate::error::Place;
use crate::model::{JoinOptions, Reshaping, is_unnamed};
use crate::source::{Opener, Source, Stamp};
use crate::transform::{Reshaper, View};
use crate::{Error, Result};

/// One file after its preparation.
pub(super) enum Prepared {
    Source(Arc<dyn Source>),
    /// `--sel` leaves nothing of the file with these stamps.
    Unselected(Vec<Stamp>),
}

/// Opens and prepares the file at a path or URL.
pub(super) type PreparedOpener = Arc<dyn Fn(&str) -> Result<Prepared> + Send + Sync>;

/// Does to each file what the options ask. The same file always gives the same arrays.
pub struct Preparation {
    options: JoinOptions,
    /// The group that becomes the store's root, and gets the labels.
    group: String,
    reshaper: Reshaper,
    has_inferred_label: AtomicBool,
}

impl Preparation {
    /// `group` is that of `--group`.
    pub fn new(options: &JoinOptions, group: Option<&str>) -> Arc<Self> {
        Arc::new(Self {
            options: JoinOptions { stacked: Vec::new(), ..options.clone() },
            group: group.unwrap_or_default().trim_matches('/').into(),
            reshaper: Reshaper::new(options.reshape.clone(), group),
            has_inferred_label: AtomicBool::new(false),
        })
    }

    /// `open`, with each file prepared. It fails for a file that [`Self::selected`] would leave out.
    pub fn opener(self: &Arc<Self>, open: Opener) -> Opener {
        let preparation = Arc::clone(self);
        Box::new(move |location| match preparation.prepare(location, open(location)?)? {
            Prepared::Source(source) => Ok(source),
            Prepared::Unselected(_) => {
                Err(Place::file(location).error("has nothing inside --sel", "Leave the file out."))
            }
        })
    }

    /// The files of which `--sel` leaves anything.
    pub fn selected(&self, open: &Opener, locations: Vec<String>) -> Result<Vec<String>> {
        if self.options.reshape.sel.is_empty() {
            return Ok(locations);
        }
        let mut selected = Vec::new();
        let look = |it: &String| Ok(matches!(self.prepare(it, open(it)?)?, Prepared::Source(_)));
        in_order(&locations, files_at_once(&locations, usize::MAX), look, |location, is_selected| {
            selected.extend(is_selected.then(|| location.clone()));
            Ok(())
        })?;
        Ok(selected)
    }

    /// Fails for a name in `asked` that none of the prepared files had.
    pub fn require_used(&self, asked: &Reshaping) -> Result<()> {
        self.reshaper.require_used(asked)
    }

    /// The refusal for when `--sel` has left nothing of any file.
    pub fn nothing_selected(&self) -> Error {
        self.reshaper.nothing_selected()
    }

    /// Whether any file has been labelled without `--label`.
    pub(super) fn has_inferred_label(&self) -> bool {
        self.has_inferred_label.load(Ordering::Relaxed)
    }

    /// Gives unnamed axes the names that all files of the series share.
    fn name_axes(&self, file: Arc<dyn Source>) -> Result<Arc<dyn Source>> {
        if self.options.axes.is_empty() {
            return Ok(file);
        }
        let mut view = View::editable(file)?;
        view.describe_anew(|array| {
            let names = self.options.axes.get(&array.path).filter(|it| it.len() == array.shape.len());
            for (own, name) in array.dimensions.iter_mut().zip(names.into_iter().flatten()) {
                if is_unnamed(&own.name) {
                    own.name.clone_from(name);
                }
            }
        });
        Ok(Arc::new(view))
    }

    /// `location` is the file's path as the user gave it, in which labels are searched.
    pub(super) fn prepare(&self, location: &str, file: Arc<dyn Source>) -> Result<Prepared> {
        let renamed = self.name_axes(self.reshaper.before_labels(Arc::clone(&file))?)?;
        let mut labels = Vec::new();
        for label in &self.options.label {
            labels.push(explicit_label(label, location, &*renamed, &self.group)?);
        }
        for name in self.options.dimensions().into_iter().filter(|_| self.options.infers_labels) {
            if self.options.label.iter().all(|it| it.dimension != name)
                && let Some(label) = inferred_label(name, &*renamed, &self.group)?
            {
                self.has_inferred_label.store(true, Ordering::Relaxed);
                labels.push(label);
            }
        }
        let labelled = if labels.is_empty() { renamed } else { Arc::new(Labelled::new(renamed, labels)?) };
        let selected = self.reshaper.after_labels(labelled)?;
        Ok(selected.map_or_else(|| Prepared::Unselected(file.files()), Prepared::Source))
    }
}
