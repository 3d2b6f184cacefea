"""The jobs of a command, and which of them are left to do."""

from dataclasses import dataclass, field
from functools import cached_property

from harness.backbones.weights import is_damaged
from harness.execution.compute import code_behind
from harness.execution.placement import Placement
from harness.execution.request import Request
from harness.execution.running import named_files
from harness.plugins.code import Code
from harness.runs.job import Job
from harness.runs.records import ON_BUSY_CORES, Record
from harness.runs.store import Stamp, Store
from harness.settings import Preset


@dataclass
class Plan:
    """All that a command is to do. Read the cached properties only once planning is over."""

    request: Request
    preset: Preset
    placement: Placement
    store: Store
    side_files: int  # how many files the user's code was known to read at planning
    jobs: dict[str, Job] = field(default_factory=dict)  # by id, parents first
    code: dict[str, Code] = field(default_factory=dict)  # by digest
    notes: dict[str, None] = field(default_factory=dict)  # lines to print before the run, as an ordered set
    missing: dict[str, str] = field(default_factory=dict)  # how to get each dataset that is absent
    unsupported: dict[str, None] = field(default_factory=dict)  # the combinations that cannot work, with reasons
    broken: dict[str, None] = field(default_factory=dict)  # plug-ins, each with its traceback

    def identified(self, job: Job, parent: Job | None = None) -> Job:
        """The job with the digests of its code and files, and so with its id."""
        code = code_behind(job)
        self.code |= {each.digest: each for each in code.values()}
        settings = job.settings | ({"files": files} if (files := named_files(job)) else {})
        digests = {part: each.digest for part, each in code.items()}
        differences = list(dict.fromkeys(job.differences))
        return job.replace(code=digests, settings=settings, differences=differences).identified(parent)

    @cached_property
    def stored(self) -> list[Record]:
        """The results folder's records, as they were before this command wrote any."""
        return self.store.records()

    @cached_property
    def timed(self) -> frozenset[str]:
        """The jobs that need their device to themselves: timings, and the pretrainings that they measure."""
        timings = [job for job in self.jobs.values() if job.machine]
        return frozenset(job_id for job in timings for job_id in (job.id, job.parent) if job_id)

    @cached_property
    def alone(self) -> frozenset[str]:
        """The jobs that never share their device."""
        return self.timed | {job.id for job in self.jobs.values() if job.pretrains and self.placement.pretrains_alone}

    @cached_property
    def pending(self) -> dict[str, Stamp]:
        """The jobs to run: those unfinished, timed on busy cores, or with weights damaged or needed but gone.

        Each has its record's stamp, by which to tell whether another process has run it since.
        """
        store = self.store
        stamps, needed = {job_id: store.stamp(job_id) for job_id in self.jobs}, set[str]()
        for job in reversed(self.jobs.values()):
            done = (record := store.finished(job.id)) and not record.timed_on.endswith(ON_BUSY_CORES)
            if job.id in needed or not done or is_damaged(store.weights_path(job.id)):
                needed.add(job.id)
                if job.parent and not job.machine and not store.weights_path(job.parent).exists():
                    needed.add(job.parent)
        return {job_id: stamp for job_id, stamp in stamps.items() if job_id in needed}

    def pending_jobs(self) -> list[Job]:
        return [self.jobs[job_id] for job_id in self.pending]
