"""From the candidates' plans to `auto`'s result: check the data, plan the time, run the trials, and choose."""

import time
from collections.abc import Container, Mapping
from functools import cache, reduce
from operator import or_
from pathlib import Path
from statistics import median

import torch

from sagnet_rp.datasets.check import check_data
from sagnet_rp.datasets.splits import members_of
from sagnet_rp.errors import UserError, first_few
from sagnet_rp.experiments.auto.budget import Costs
from sagnet_rp.experiments.auto.comparison import Comparison
from sagnet_rp.experiments.auto.folds import MOST_FOLDS, Folds
from sagnet_rp.experiments.auto.forecast import AutoResult, Candidate, verdict
from sagnet_rp.experiments.auto.planning import TUNED, USUAL, VIEWS, Planner, Recipe
from sagnet_rp.experiments.auto.symmetry import Symmetry, find_symmetry
from sagnet_rp.experiments.auto.trials import Answers, run_trial
from sagnet_rp.files.images import image_size
from sagnet_rp.files.progress import notice
from sagnet_rp.runs.provenance import images_of
from sagnet_rp.runs.result import is_web_trained
from sagnet_rp.settings.loading import Tree, flatten
from sagnet_rp.training.pipeline import start_model
from sagnet_rp.training.plan import RunPlan

SHEET, TRIALS = "auto-data.png", "auto-trials"
FIRST_FOLDS, HOPELESS = 2, 0.1
"""A candidate that trails by more than this after its first folds is not trained on the others."""
FAILURES = (UserError, torch.OutOfMemoryError)
"""What leaves a candidate out, such as a missing extra or download."""


def choose(plans: Mapping[str, RunPlan], folder: Path, request: Tree, fixed: Container[str]) -> AutoResult:
    """Compare the candidates. `fixed` are the settings that the user gave, which `auto` does not change."""
    first = next(iter(plans.values()))
    started = time.monotonic()
    rules = {plan.settings.selection.rule for plan in plans.values() if plan.settings.takes_steps}
    report = check_data(first.settings.data, folder / SHEET, chooses_checkpoint="source_validation" in rules)
    if report.errors:
        raise UserError(f"{first_few(report.errors, 3)}\n`sagnet-rp data check` lists every problem")
    earlier = reduce(or_, (plan.earlier for plan in plans.values()))
    images = images_of(first.split, first.settings.data)
    folds_of = cache(lambda most: Folds.of(first.split, earlier, images, most))

    recipes = {name: Recipe(plan.settings) for name, plan in plans.items()}
    symmetry = _symmetry(plans, folds_of(MOST_FOLDS), fixed)
    if symmetry:
        recipes |= {name: recipes[name].with_symmetry(symmetry, fixed) for name in (VIEWS, TUNED) if name in recipes}
    costs = Costs(first.device)
    limits = request["minutes"], request["max_latency"]
    schedule = Planner(first.split, folds_of, costs, *limits, fixed, _image_side(first)).schedule(recipes)
    recipes |= schedule.recipes

    metric = first.settings.selection.metric
    skipped = dict(schedule.skipped)
    comparison = Comparison(schedule.folds, first.dataset.classes, metric, bool(request["new_site"]))
    comparison.latencies = {name: costs.latency(recipe.settings) for name, recipe in recipes.items()}
    for name in sorted(schedule.recipes, key=lambda name: not recipes[name].settings.model.is_frozen):
        _try(name, plans[name], recipes[name], comparison, folder, skipped)
    for name in schedule.skipped:  # there must be a model, even if it takes longer
        if not comparison.answers and "--minutes" in skipped[name]:
            del skipped[name]
            _try(name, plans[name], recipes[name], comparison, folder, skipped)
    if not comparison.answers:
        raise UserError("\n".join(["no candidate could be tried.", *(f"{name}: {skipped[name]}" for name in plans)]))

    found = verdict(comparison)
    found["warnings"] = [*report.warnings, *found["warnings"]]
    config = flatten(plans[found["winner"]].settings.tree())
    final = flatten(recipes[found["winner"]].for_split(first.split).tree())
    return AutoResult(
        **found,
        symmetry=symmetry,
        candidates=[_candidate(name, recipe, comparison, skipped.get(name)) for name, recipe in recipes.items()],
        settings={name: value for name, value in final.items() if value != config.get(name)},
        seconds=round(time.monotonic() - started, 1),
        request=request,
    )


def _symmetry(plans: Mapping[str, RunPlan], folds: Folds, fixed: Container[str]) -> Symmetry | None:
    """Return what the images allow, if any candidate takes that from them. The user's word comes first."""
    plan = plans.get(TUNED) or plans.get(VIEWS)
    if plan is None or "data.symmetry" in fixed:
        return plan.settings.data.symmetry if plan else None
    data = plan.settings.data.model_copy(update={"size": USUAL.size, "views": 1})
    try:
        model = start_model(plan.settings.model_copy(update={"data": data}), plan.dataset.classes)
    except FAILURES:  # its trial will fail too, and say why
        return None
    model.place(plan.device).precision = plan.precision
    return find_symmetry(model, {one: n for n, split in enumerate(folds.splits) for one in members_of(split.target)})


def _image_side(plan: RunPlan) -> int:
    samples = members_of(plan.split.train)
    return int(median(min(image_size(Path(sample.path))) for sample in samples[:: -(-len(samples) // 100)]))


def _try(
    name: str, plan: RunPlan, recipe: Recipe, comparison: Comparison, folder: Path, skipped: dict[str, str]
) -> None:
    """Add a candidate's answers to the comparison, or else the reason to `skipped`."""
    answers: list[Answers] = []
    try:
        for number, split in enumerate(comparison.folds.splits):
            if number == FIRST_FOLDS and not recipe.settings.model.is_frozen:
                _require_hope(answers, comparison)
            notice(f"Trying {name}, fold {number + 1} of {len(comparison.folds.splits)}.")
            answers.append(run_trial(plan, recipe.for_split(split), split, folder / TRIALS))
    except FAILURES as error:
        skipped[name] = " ".join(str(error).split()).rstrip(".")
        notice(f"Leaving out {name}: {skipped[name]}.")
    else:
        comparison.answers[name] = answers


def _require_hope(answers: list[Answers], comparison: Comparison) -> None:
    folds = range(len(answers))
    gaps = []
    for fold in folds:
        best = max((comparison.score(others, [fold]) for others in comparison.answers.values()), default=0)
        gaps.append(best - comparison.score(answers, [fold]))
    if min(gaps) > HOPELESS:
        raise UserError(f"it trailed by over {100 * min(gaps):.0f} points on each of its first {len(gaps)} folds")


def _candidate(name: str, recipe: Recipe, comparison: Comparison, skipped: str | None) -> Candidate:
    model = recipe.settings.model
    answers = comparison.answers.get(name)
    return Candidate(
        name=name,
        backbone=model.backbone,
        tuning=model.tuning,
        web_trained=is_web_trained(model.backbone, model.weights),
        size=recipe.settings.data.size,
        steps=None if model.is_frozen else recipe.settings.trainer.max_steps,
        latency=comparison.latencies[name],
        score=comparison.score(answers, comparison.all_folds) if answers else None,
        knows_by_name=bool(answers) and comparison.knows_by_name(name, comparison.all_folds),
        skipped=skipped,
    )
