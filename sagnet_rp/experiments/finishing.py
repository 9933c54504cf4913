"""What follows a sweep's training: the rows that are derived from finished jobs, and deleting checkpoints."""

import io
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import redirect_stderr
from typing import Literal

from sagnet_rp.errors import UserError, describe
from sagnet_rp.experiments.derive import derive
from sagnet_rp.experiments.jobs import Job, TableCell, parents_of, winner
from sagnet_rp.experiments.launchers import LOG
from sagnet_rp.experiments.report.selection import Rule
from sagnet_rp.files.writing import write_text
from sagnet_rp.runs.run import RunFolder

Keep = Literal["all", "selected", "winners", "none"]
Outcome = tuple[Job, str | None]
"""A job that has ended, with its error if it failed."""


class Finisher:
    """Derives a cell's rows once its jobs have ended, and only then deletes their models."""

    def __init__(self, jobs: Sequence[Job], keep: Keep, rule: Rule, device: str) -> None:
        self.keep, self.rule, self.device = keep, rule, device
        self.trained: dict[TableCell, list[Job]] = defaultdict(list)
        self.derived: dict[TableCell, list[Job]] = defaultdict(list)
        for job in jobs:
            (self.derived if job.stage else self.trained)[job.cell].append(job)
        self.underived = {job.name for job in jobs if job.stage and job.state in ("new", "unfinished")}
        self.tried: set[str] = set()

    def after(self, job: Job) -> Iterator[Outcome]:
        """Do what this job's end allows, so that the disk never holds the whole sweep."""
        if all(candidate.finished for candidate in reversed(self.trained[job.cell])):
            yield from self._finish(job.cell)
        else:
            self._thin(job)

    def at_end(self) -> Iterator[Outcome]:
        for cell in self.trained:
            yield from self._finish(cell)

    def _finish(self, cell: TableCell) -> Iterator[Outcome]:
        for job in self.derived[cell]:
            if job.name in self.underived - self.tried and (parents := parents_of(job, self.trained[cell], self.rule)):
                self.tried.add(job.name)
                yield job, self._derive(job, parents)
        for job in (*self.trained[cell], *self.derived[cell]):
            self._thin(job)
        if self.keep == "winners" and not self._is_needed(cell):
            self._drop_losers(self.trained[cell])

    def _derive(self, job: Job, parents: list[RunFolder]) -> str | None:
        """Make a derived job, and return its error. One that was made of other runs is replaced only on success."""
        assert job.stage
        targets = job.settings.data.target
        new = job.folder.with_name(f".partial-{job.folder.name}")
        shutil.rmtree(new, ignore_errors=True)
        try:
            target = targets[0] if len(targets) == 1 else None
            paths = [parent.path for parent in parents]
            with redirect_stderr(io.StringIO()) as log:
                derive(paths, job.stage, out=new, name=job.settings.method, target=target, device=self.device)
            write_text(new / LOG, log.getvalue())
            if job.finished:
                shutil.rmtree(job.folder)
            new.replace(job.folder)
        except (UserError, OSError) as error:
            return describe(error)
        self.underived.discard(job.name)
        return None

    def _is_needed(self, cell: TableCell) -> bool:
        """Whether a row has yet to be derived from this cell's models."""
        return any(job.name in self.underived for job in self.derived[cell])

    def _thin(self, job: Job) -> None:
        if self.keep == "all" or not job.finished:
            return
        RunFolder(job.folder).last.unlink(missing_ok=True)
        if self.keep == "none" and not self._is_needed(job.cell):
            RunFolder(job.folder).drop_model()

    def _drop_losers(self, candidates: list[Job]) -> None:
        """Delete the other candidates' models, unless the winner has already lost its own to an earlier choice."""
        if self.rule == "leave_source_out" and not all(job.finished for job in candidates):
            return  # an unfinished job may yet make a finished one the winner
        best = winner(candidates, self.rule)
        if best and RunFolder(best.folder).selected.exists():
            for job in candidates:
                if job is not best and job.finished:
                    RunFolder(job.folder).drop_model()
