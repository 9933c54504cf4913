"""`auto.json`, and what it says in plain words. Imports no torch."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from sagnet_rp.formats import FORMAT


class Candidate(BaseModel):
    name: str
    backbone: str
    tuning: str
    web_trained: bool
    score: float | None = None
    """The metric with each domain left out in turn. It chose the winner, and so flatters it."""
    penalty: float | None = None
    """The best of a probe's penalties."""
    skipped: str | None = None
    """Why it was not compared."""


class Estimate(BaseModel):
    """From each domain in turn, with the model chosen and fitted without it."""

    accuracy: float
    """The mean over the domains."""
    balanced_accuracy: float
    worst: float
    worst_domain: str
    best: float
    by_domain: dict[str, float]
    chosen: dict[str, str]
    """The candidate that won without each domain."""


class AutoResult(BaseModel):
    """What `auto` found. It can stand wherever the run folder's path can. Accuracies are fractions."""

    format: int = FORMAT
    folder: Path = Field(Path(), exclude=True)
    winner: str
    estimate: Estimate | None
    """For a new site. A single domain gives none."""
    same_site_accuracy: float | None
    """What a single domain gives instead: the same nested estimate, for new pictures of that domain."""
    sources: list[str]
    metric: str
    candidates: list[Candidate]
    target_accuracy: dict[str, float] = {}
    """The trained winner's, on domains that `data.target` kept out of everything."""
    warnings: list[str]
    seconds: float
    request: dict[str, Any]
    """Hashes of the data and of each candidate's settings, and the minutes."""

    def __fspath__(self) -> str:
        return str(self.folder)

    def __str__(self) -> str:
        winner = next(candidate for candidate in self.candidates if candidate.name == self.winner)
        label = ", whose backbone was trained on the web" * winner.web_trained
        lines = [f"The winner is {self.winner}{label}. Run folder: {self.folder}", *self._expectation()]
        lines += [
            f"On {name}, which was held out, it scores {right:.1%}." for name, right in self.target_accuracy.items()
        ]
        return "\n".join(lines)

    def _expectation(self) -> list[str]:
        if not (estimate := self.estimate):
            return [
                "With one site, the accuracy at a new site cannot be estimated: that takes a second domain.",
                f"On new pictures of the same site expect about {self.same_site_accuracy:.1%}, and less elsewhere.",
            ]
        count = len(estimate.by_domain)
        lines = [
            f"At a new site, expect an accuracy of about {estimate.accuracy:.1%} "
            f"({estimate.balanced_accuracy:.1%} if every class counts the same).",
            f"Your {count} domains, each treated as new, range from {estimate.worst:.1%} to {estimate.best:.1%}; "
            f"the worst case is {estimate.worst_domain}.",
            f"A site that differs as they do falls below that range about once in {count + 1} times, "
            "and one that differs more can fall far below it.",
        ]
        rough = "With two domains this is rough: each figure comes from a model that learnt from the other one alone."
        return lines + [rough] * (count == 2)
