"""Dropping the checkpoints of finished jobs that nobody needs."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from sagnet_rp.experiments.jobs import Job, winner
from sagnet_rp.experiments.reporting.choice import Rule
from sagnet_rp.training.run_folder import RunFolder

Keep = Literal["all", "selected", "winners", "none"]


class Keeper:
    """Only finished jobs of this sweep lose anything, and then only checkpoints."""

    def __init__(self, keep: Keep, jobs: Sequence[Job], rule: Rule) -> None:
        self.keep, self.rule = keep, rule
        self.contests: dict[object, list[Job]] = defaultdict(list)
        for job in jobs:
            self.contests[job.contest].append(job)

    def after(self, job: Job) -> None:
        """As each job ends, so that the disk never holds the whole sweep."""
        self._thin(job)
        if self.keep == "winners" and all(rival.finished for rival in reversed(self.contests[job.contest])):
            self._judge(self.contests[job.contest])

    def at_end(self) -> None:
        for rivals in self.contests.values():
            for job in rivals:
                self._thin(job)
            if self.keep == "winners":
                self._judge(rivals)

    def _thin(self, job: Job) -> None:
        if self.keep != "all" and job.finished:
            RunFolder(job.folder).last.unlink(missing_ok=True)
            if self.keep == "none":
                RunFolder(job.folder).selected.unlink(missing_ok=True)

    def _judge(self, rivals: list[Job]) -> None:
        """Under `leave_source_out` an unfinished job may yet make a finished one the winner."""
        if self.rule == "leave_source_out" and not all(job.finished for job in rivals):
            return
        best = winner(rivals, self.rule)
        for job in rivals:
            if best and job is not best and job.finished:
                RunFolder(job.folder).selected.unlink(missing_ok=True)
