"""How `auto` spends its minutes: on how many images and folds, on which candidates, and on how long a fine-tuning."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from sagnet_rp.datasets.splits import Split
from sagnet_rp.experiments.auto.budget import Costs
from sagnet_rp.experiments.auto.folds import FEWEST_FOLDS, MOST_FOLDS, Folds
from sagnet_rp.experiments.auto.symmetry import Symmetry
from sagnet_rp.settings.loading import Tree, merge, validate
from sagnet_rp.settings.train import TrainSettings

VIEWS, TUNED = "dinov2_views", "dinov2_tuned"
"""The shipped candidates whose settings follow from the images and from the time."""
FEWEST_IMAGES = 300
PREPARING = 20  # seconds to check the data and find its symmetry
FROZEN_SHARE = 0.25  # of the time, which passes through frozen backbones may take
MOST_EPOCHS = 60
ZOOM_WITH_UPRIGHT = (0.65, 1.3)


class Effort(NamedTuple):
    """How much fine-tuning the tuned candidate gets."""

    size: int
    steps: int
    batch: int


EFFORTS = [
    Effort(84, 100, 16),
    Effort(84, 150, 16),
    Effort(84, 200, 16),
    Effort(84, 250, 16),
    Effort(84, 300, 16),
    Effort(84, 350, 16),
    Effort(84, 400, 16),
    Effort(84, 500, 16),
    Effort(112, 500, 16),
    Effort(112, 1000, 16),
    Effort(168, 1000, 16),
    Effort(168, 1000, 32),
    Effort(224, 1000, 32),
    Effort(224, 2500, 32),
    Effort(224, 5000, 64),
    Effort(336, 5000, 64),
]
USUAL = Effort(84, 200, 16)


@dataclass(frozen=True)
class Recipe:
    """A candidate's settings, for a run with any number of sources."""

    settings: TrainSettings
    batch: int | None = None
    """The images of a batch, if `auto` divides them among the sources."""

    def changed(self, changes: Tree, fixed: Container[str]) -> "Recipe":
        """Return it with these changes, apart from those to the settings that the user has `fixed`."""
        free = {name: value for name, value in changes.items() if name not in fixed}
        return Recipe(validate(TrainSettings, merge(self.settings.tree(), free, TrainSettings)), self.batch)

    def for_split(self, split: Split) -> TrainSettings:
        if not self.batch:
            return self.settings
        per_domain = max(1, round(self.batch / len(split.train)))
        data = self.settings.data.model_copy(update={"per_domain": per_domain, "single_source_factor": 1})
        return self.settings.model_copy(update={"data": data})

    def with_symmetry(self, symmetry: Symmetry, fixed: Container[str]) -> "Recipe":
        zoom = {} if symmetry == "all" else {"data.zoom": ZOOM_WITH_UPRIGHT}
        return self.changed({"data.symmetry": symmetry} | zoom, fixed)

    def with_effort(self, effort: Effort, fixed: Container[str]) -> "Recipe":
        changes = {"data.size": effort.size, "trainer.max_steps": effort.steps}
        return Recipe(self.changed(changes, fixed).settings, None if "data.per_domain" in fixed else effort.batch)


@dataclass(frozen=True)
class Schedule:
    folds: Folds
    recipes: dict[str, Recipe]
    """Those that are compared."""
    skipped: dict[str, str]
    """Why each of the others is not."""


@dataclass(frozen=True)
class Planner:
    """Fits the comparison, and the last run of a fine-tuned winner, into the time. The first candidate always runs."""

    split: Split
    folds_of: Callable[[int], Folds]
    """Gives at most this many folds."""
    costs: Costs
    minutes: float
    max_latency: float | None
    fixed: Container[str]
    image_side: int
    """The usual shorter side of the images, beyond which more pixels show nothing."""

    def schedule(self, recipes: Mapping[str, Recipe]) -> Schedule:
        recipes = dict(recipes)
        skipped = {}
        for name, recipe in list(recipes.items()):
            if not self._is_fast_enough(recipe):
                skipped[name] = f"it needs about --max-latency {self.costs.latency(recipe.settings):g}"
                del recipes[name]

        folds = self._folds(MOST_FOLDS, recipes)
        if not self._has_time(self._at_effort(recipes, USUAL), folds):
            folds = self._folds(FEWEST_FOLDS, recipes)

        admitted: dict[str, Recipe] = {}
        for name, recipe in self._at_effort(recipes, EFFORTS[0]).items():
            with_it = admitted | {name: recipe}
            if admitted and not self._has_time(with_it, folds):
                skipped[name] = f"it needs about --minutes {int(self._seconds(with_it, folds) / 60) + 1}"
            else:
                admitted = with_it

        for effort in self._useful_efforts() if TUNED in admitted else ():
            larger = self._at_effort(admitted, effort)
            if self._has_time(larger, folds) and self._is_fast_enough(larger[TUNED]):
                admitted = larger
        return Schedule(folds, admitted, skipped)

    def _folds(self, most: int, recipes: Mapping[str, Recipe]) -> Folds:
        one_image = sum(self.costs.one_image(recipe.settings) for recipe in recipes.values())
        affordable = FROZEN_SHARE * 60 * self.minutes / max(one_image, 1e-9)
        return self.folds_of(most).sample(max(FEWEST_IMAGES, int(affordable)))

    def _useful_efforts(self) -> list[Effort]:
        """Return the efforts, with no more pixels than the images have, and no more steps than they can fill."""
        images = sum(map(len, self.split.train.values()))
        largest = max(effort.size for effort in EFFORTS if effort.size <= max(USUAL.size, self.image_side))
        most_steps = max(USUAL.steps, MOST_EPOCHS * images // USUAL.batch)
        useful = []
        for size, steps, batch in EFFORTS:
            if steps * batch > most_steps * USUAL.batch:
                steps = min(steps * batch // USUAL.batch, most_steps)
                batch = USUAL.batch
            useful.append(Effort(min(size, largest), steps, batch))
        return useful

    def _at_effort(self, recipes: Mapping[str, Recipe], effort: Effort) -> dict[str, Recipe]:
        return {name: one.with_effort(effort, self.fixed) if name == TUNED else one for name, one in recipes.items()}

    def _is_fast_enough(self, recipe: Recipe) -> bool:
        return not self.max_latency or self.costs.latency(recipe.settings) <= self.max_latency

    def _has_time(self, recipes: Mapping[str, Recipe], folds: Folds) -> bool:
        return self._seconds(recipes, folds) <= 60 * self.minutes

    def _seconds(self, recipes: Mapping[str, Recipe], folds: Folds) -> float:
        """Return the time for all trials, and for the longest last run. Its pass over a large dataset comes on top."""
        trials, last_runs = 0.0, [0.0]
        for recipe in recipes.values():
            runs = [(recipe.for_split(split), split) for split in folds.splits]
            own = self.costs.fits(runs)
            trials += own
            last_runs.append(self.costs.fits([*runs, runs[0]]) - own)
        return PREPARING + trials + max(last_runs)
