//! What a process does with a plan: check it, run one part, publish the store, or give up.

use std::time::Instant;

use serde::Serialize;

use super::{ClusterPlan, PlanStatus, shared_scratch};
use crate::engine::{Observer, ScratchSpace};
use crate::layout::Region;
use crate::ops::convert::Conversion;
use crate::plan::{Part, Pass, Plan};
use crate::source::read_region;
use crate::transaction::journal::Journal;
use crate::transaction::{Backend, Destination, Participant, Permission, Transaction, Unfinished};
use crate::{ConvertReport, Error, Result, machine};

/// The outcome of [`ClusterPlan::run`].
#[derive(Clone, Debug, Serialize)]
pub struct PartReport {
    pub stage: usize,
    pub part: String,
    /// Whether another run had done it.
    pub already_done: bool,
    pub tasks: u64,
    /// What passes through it, without compression.
    pub bytes: u64,
    pub seconds: f64,
    /// The largest resident size that the process has had.
    pub peak_memory_bytes: u64,
}

/// A plan, with all that it names opened.
struct Job<'a> {
    plan: &'a Plan,
    conversion: Conversion<'a>,
    destination: Destination,
    backend: Backend,
    scratch: ScratchSpace,
    status: PlanStatus<'a>,
}

impl ClusterPlan {
    fn with_job<T>(&self, work: impl FnOnce(&Job<'_>) -> Result<T>) -> Result<T> {
        let (settings, options) = (&self.settings, self.settings.options());
        let _budget = options.resources.enforce();
        let (provenance, layouts) = (settings.provenance.clone(), settings.layouts.clone());
        let conversion = Conversion::restore(self.open_source()?, &options, provenance, layouts)?;
        let destination = options.open_destination(&settings.destination)?;
        let conversion = conversion.suited_to(&destination)?;
        let (backend, store) = (settings.backend, destination.workplace(settings.backend));
        conversion.source.attach_unpublished(&store, &conversion.documents)?;
        let scratch = shared_scratch(&conversion, &destination, backend)?;
        let status = PlanStatus::new(&store, &self.id);
        work(&Job { plan: &settings.plan, conversion, destination, backend, scratch, status })
    }

    /// How many stages there are. They are numbered from 0.
    pub fn stages(&self) -> usize {
        self.settings.plan.rounds().count()
    }

    /// Fails unless this process reaches the sources, the scratch space and the destination. It writes nothing.
    pub fn check(&self) -> Result<()> {
        self.with_job(|job| {
            job.require_current()?;
            job.require_scratch()?;
            let source = &*job.conversion.original;
            let arrays =
                source.dataset().arrays.iter().enumerate().filter(|(_, it)| !it.data_type.is_variable());
            let Some((index, largest)) =
                arrays.max_by_key(|(_, it)| it.bytes()).filter(|it| it.1.bytes() > 0)
            else {
                return Ok(());
            };
            // In a series, these open the first file and the last.
            let corners = [vec![0; largest.shape.len()], largest.shape.iter().map(|it| it - 1).collect()];
            let read =
                |start: Vec<u64>| read_region(source, index, &Region { shape: vec![1; start.len()], start });
            corners.into_iter().try_for_each(|corner| read(corner).map(drop))
        })
    }

    /// Does one part of a stage, once the stage before is done.
    pub fn run(&self, stage: usize, part: Part, observer: &dyn Observer) -> Result<PartReport> {
        let (started, whole) = (Instant::now(), &self.settings.plan);
        let round = whole.rounds().nth(stage).ok_or_else(|| {
            Error::Usage(format!(
                "--stage: this plan has {} stages, which are numbered from 0.",
                self.stages()
            ))
        })?;
        let share = whole.part(round, part);
        let already_done = self.with_job(|job| {
            let is_done = || Ok(job.status.outcome(stage, part)?.is_some() || job.is_published()?);
            if is_done()? {
                return Ok(true);
            }
            // A twin that got there first may have had this one's scratch files removed.
            job.run(stage, part, &share, observer).map(|()| false).or_else(|error| match is_done() {
                Ok::<_, Error>(true) => Ok(true),
                _ => Err(error),
            })
        })?;
        Ok(PartReport {
            stage,
            part: part.to_string(),
            already_done,
            tasks: share.passes().map(|it| it.share.end - it.share.start).sum(),
            bytes: share.passes().map(Pass::share_bytes).sum(),
            seconds: started.elapsed().as_secs_f64(),
            peak_memory_bytes: machine::peak_resident_bytes(),
        })
    }

    /// Checks that every part is done, and only then writes the manifest and the metadata. A store that is
    /// finished already is verified instead.
    pub fn finish(&self, observer: &dyn Observer) -> Result<ConvertReport> {
        let started = Instant::now();
        let report = self.with_job(|job| {
            Transaction::recover(&job.destination, !self.settings.no_sync)?;
            let report = match job.is_published()? {
                true => job.conversion.confirm_finished(&job.destination, observer)?,
                false => job.finish(observer)?,
            };
            Ok(ConvertReport { icechunk: job.destination.outcome(), ..report })
        });
        Ok(report?.timed(started))
    }

    /// Removes all that was written for the plan. A store that it was to replace stays.
    pub fn discard(&self, observer: &dyn Observer) -> Result<()> {
        self.with_job(|job| {
            // The store that was to be replaced stays, so it does not matter whether it has changed.
            let transaction = job.begin(job.backend != Backend::InPlace, observer)?;
            if job.destination.is_repository() {
                let journal =
                    Journal::open(transaction.store().clone(), transaction.token(), &job.conversion.objects)?;
                job.conversion.hand_over(&journal, &transaction)?;
            }
            job.scratch.guarded(transaction.guard()).clear().and(transaction.abort())
        })
    }
}

impl Job<'_> {
    fn is_published(&self) -> Result<bool> {
        let store = &**self.destination.published();
        Ok(!self.status.is_current()?
            && Unfinished::of(store)?.is_none()
            && self.conversion.is_described_in(store)?)
    }

    fn require_current(&self) -> Result<()> {
        if self.status.is_current()? {
            return Ok(());
        }
        Err(self.destination.refusal(
            format!("this plan is not under way here, as seen from {}", machine::host()),
            "Every machine must share the destination. If another command has written to it since, plan again.",
        ))
    }

    fn require_scratch(&self) -> Result<()> {
        if self.plan.scratch_bytes() == 0 || self.status.is_seen_in(&self.scratch)? {
            return Ok(());
        }
        Err(Error::Destination {
            location: self.scratch.store().location(),
            problem: format!(
                "this is not the scratch space that the plan was made with, as seen from {}",
                machine::host()
            ),
            remedy: "Plan again, with a --scratch that every machine shares.".into(),
        })
    }

    /// How many parts the stage was done in.
    fn require_done(&self, stage: usize) -> Result<u64> {
        let remedy = "Run them with `zarrsmith run`, and then this command again.";
        self.status.progress(stage)?.map_err(|lack| self.destination.refusal(lack, remedy))
    }

    fn run(&self, stage: usize, part: Part, share: &Plan, observer: &dyn Observer) -> Result<()> {
        let conversion = &self.conversion;
        // Once before the lock, so that nothing is written to a stranger's store.
        self.require_current()?;
        let participant = Participant::join(&self.destination, self.backend)?;
        let (scratch, status) =
            (&self.scratch.guarded(participant.guard()), self.status.in_store(participant.store()));
        self.require_current()?;
        self.require_scratch()?;
        if let Some(before) = stage.checked_sub(1) {
            self.require_done(before)?;
            let spent = self.plan.rounds().nth(before).filter(|_| part.index() == 0).unwrap_or_default();
            spent.iter().flat_map(|it| &it.passes).try_for_each(|pass| scratch.remove_input(pass))?;
        }
        machine::tighten_allocator();
        let store = participant.store().clone();
        let journal =
            Journal::open_part(store, &status.name(stage, part), participant.token(), &conversion.objects)?;
        observer.start("converting", share.passes().map(Pass::share_bytes).sum());
        conversion.with_engine(&journal, scratch, observer, |engine| {
            share.stages.iter().try_for_each(|stage| engine.run_stage(stage))
        })?;
        if conversion.original.joining().is_none() {
            conversion.original.require_unchanged()?;
        }
        journal.seal((!conversion.options.no_sync).then_some(scratch))?;
        status.mark_done(stage, part, &conversion.source.rounders().map(|it| it.errors()).collect::<Vec<_>>())
    }

    /// Waits for the parts that are running, and goes on with the plan's transaction alone.
    fn begin(&self, overwrite: bool, observer: &dyn Observer) -> Result<Transaction<'_>> {
        self.require_current()?;
        Participant::wait_for_all(&self.destination, self.backend, observer)?;
        let permission = Permission { overwrite, resume: true };
        let transaction = self.conversion.begin(&self.destination, self.backend, permission)?;
        self.require_current().map(|()| transaction)
    }

    fn finish(&self, observer: &dyn Observer) -> Result<ConvertReport> {
        let Self { conversion, destination, .. } = self;
        self.require_current()?;
        for stage in 0..self.plan.rounds().count() {
            let count = self.require_done(stage)?;
            for index in (0..count).filter(|_| conversion.source.rounders().next().is_some()) {
                let errors = self.status.outcome(stage, Part::new(index, count)?)?.unwrap_or_default();
                conversion.source.rounders().zip(errors).for_each(|(rounder, errors)| rounder.absorb(errors));
            }
        }
        let transaction = self.begin(false, observer)?;
        let journal = Journal::open(transaction.store().clone(), transaction.token(), &conversion.objects)?;
        let report = ConvertReport { warnings: Vec::new(), ..conversion.report(destination, self.plan) };
        let scratch = self.scratch.guarded(transaction.guard());
        conversion.commit(transaction, &journal, &scratch, observer, report)
    }
}
