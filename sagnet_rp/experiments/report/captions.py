"""What a table and its rows are called, and its statement of how the models were chosen."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from sagnet_rp.experiments.report.results import StoredRun, group
from sagnet_rp.experiments.report.selection import STATEMENTS, Rule, has_a_choice
from sagnet_rp.settings.loading import Tree

START = ("model.backbone", "model.weights")
UNITS = {"data.size": "px", "trainer.max_steps": "steps", "data.per_domain": "images a source"}
ORACLE = ", ORACLE selection"


def metric_in_words(metric: str) -> str:
    return {"auc": "AUC", "worst_domain": "accuracy"}.get(metric, metric.replace("_", " "))


def row_labels(runs: list[StoredRun], names: Mapping[str, str], rule: Rule) -> list[str]:
    """Return each row's method, with what tells it from rows of the same name. `runs` has one run of each row."""
    other_setups = _varying([run.setup for run in runs])
    differences: dict[int, list[str]] = {}
    for namesakes in group(runs, lambda run: [run.result.method, run.setup, run.adaptation]):
        varying = _varying([run.recipe for run in namesakes])
        for run in namesakes:
            differences[id(run)] = [f"{name}={run.recipe[name]}" for name in varying if name in run.recipe]
    are_all_web_trained = all(run.web_trained for run in runs)
    are_all_frozen = all(run.result.probe for run in runs)

    labels = []
    for run in runs:
        details = [*_setup_in_words(run, other_setups), *differences[id(run)]]
        details += [f"{name}={run.setup.get(name)}" for name in other_setups if name not in (*START, *UNITS)]
        label = names.get(run.result.method, run.result.method)
        if details:
            label += f" [{', '.join(details)}]"
        if run.web_trained and not are_all_web_trained:
            label += " (web-trained)"
        if run.adaptation:
            label += f" (saw the target: {run.adaptation})"
        if run.result.probe and run.parsed.model.is_frozen and not are_all_frozen:
            label += " (frozen)"
        if rule == "oracle" and has_a_choice(run, rule):
            label += " (oracle)"
        labels.append(label)
    return labels


def title_of(runs: list[StoredRun], metric: str, rule: Rule) -> str:
    protocol = runs[0].protocol
    score = metric_in_words(metric)
    what = f"Held-out {score} (%)"
    if protocol["saw_targets"]:
        what = f"{score[0].upper()}{score[1:]} (%) after seeing the target's images"
    if datasets := sorted({run.result.dataset for run in runs if run.result.dataset}):
        what += f" on {datasets[0]}"
    if protocol["scored_on"]:
        what += f", scored on {protocol['scored_on']['name']}"

    varying = _varying([run.setup for run in runs])
    shared = [name for name in (UNITS if _take_steps(runs) else ["data.size"]) if name not in varying]
    if set(START).isdisjoint(varying):
        shared += START
    words = _setup_in_words(runs[0], shared)
    if all(run.result.probe and run.parsed.model.is_frozen for run in runs):
        words.append("frozen")
    if all(run.web_trained for run in runs):
        words.append("web-trained")
    words.append(f"{protocol['split']} split")
    return f"{what}: {', '.join(words)}" + (ORACLE if rule == "oracle" else "")


def statement_of_selection(runs: list[StoredRun], rule: Rule) -> str:
    """Return the sentences on what chose the checkpoints, a probe's penalty, and the settings."""
    if rule == "oracle" and all(run.result.last_step or run.result.derived for run in runs):
        return "Checkpoints: the last step. Settings: chosen by the fifth of the target that is not scored (oracle)."
    sentences = []
    if probes := [run for run in runs if run.result.probe and run.result.probe["scores"]]:
        way = STATEMENTS["leave_source_out" if len(probes[0].result.sources) > 1 else "source_validation"]
        sentences.append(f"A probe's penalty: chosen by {way}.")
    if _take_steps(runs) and any(run.result.selection != "none" for run in runs):
        sentences.append(f"Checkpoints: {_checkpoint_rule(runs, rule)}.")
    elif not probes:
        sentences.append("These models take no training steps, so no checkpoint was chosen.")

    marks = [run.marks for run in runs if run.is_candidate]
    if grid := sorted({name for mark in marks for name in mark.grid}):
        draws = max(mark.draw or 0 for mark in marks) + 1
        what = f"Settings of a random search of {draws} draws" if draws > 1 else ", ".join(grid)
        seeds = sorted({mark.chosen_on for mark in marks if mark.chosen_on is not None})
        reuse = f" on seed {', '.join(map(str, seeds))}, and reused for the others" if seeds else ""
        sentences.append(f"{what}: chosen by {STATEMENTS[rule]}{reuse}.")
    if rule != "leave_source_out" and any(run.is_for_tuning for run in runs):
        sentences.append("The runs that held out a source have no say here: --selection leave_source_out uses them.")
    return " ".join(sentences)


def _checkpoint_rule(runs: list[StoredRun], rule: Rule) -> str:
    protocol = runs[0].protocol
    own = f"chosen by source validation ({protocol['selection.metric']})"
    if protocol["selection.rule"] == "last_step":
        own = "the last step"
    have_steps = [bool(run.result.steps) and not run.further for run in runs]
    if rule != "leave_source_out" or not any(have_steps):
        return own
    chosen = f"chosen by {STATEMENTS[rule]}"
    return chosen if all(have_steps) else f"{chosen}. Runs that scored no steps: {own}"


def _take_steps(runs: list[StoredRun]) -> bool:
    """Whether any run has batches and checkpoints. A plain probe is solved at once."""
    return not all(run.result.probe and run.result.selected_step == 0 for run in runs)


def _varying(trees: list[Tree]) -> list[str]:
    names = dict.fromkeys(name for tree in trees for name in tree)
    return [name for name in names if any(tree.get(name) != trees[0].get(name) for tree in trees)]


def _setup_in_words(run: StoredRun, names: Sequence[str]) -> list[str]:
    """Return those settings of its setup that are among `names`, in words."""
    setup, words = run.setup, []
    if set(START) & set(names):
        is_searched = "grid" in (setup["model.backbone"], setup["model.weights"])
        if run.parsed.model.weights == "pretrained" and not is_searched:
            words.append(run.result.weights)
        else:
            words.append(f"{setup['model.backbone']} from {Path(setup['model.weights']).name} weights")
    for name, unit in UNITS.items():
        if name in names:
            words.append(f"searched {unit}" if setup[name] == "grid" else f"{setup[name]} {unit}")
    return words
