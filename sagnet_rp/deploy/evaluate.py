"""Scoring a run's model on its validation and target images."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sagnet_rp.data.sources import open_dataset
from sagnet_rp.data.splits import make_split
from sagnet_rp.deploy.confusion import plot_confusions
from sagnet_rp.errors import UserError
from sagnet_rp.files.progress import notice
from sagnet_rp.hardware import pick_device
from sagnet_rp.models.classifier import load_model
from sagnet_rp.settings.loading import Tree
from sagnet_rp.training.run_folder import RunFolder
from sagnet_rp.training.scores import class_accuracies
from sagnet_rp.training.scoring import Confusions, score_domains


@dataclass(frozen=True)
class Evaluation(Confusions):
    def details(self) -> Tree:
        confusions = self.val | self.target
        return {
            "class_accuracy": {
                domain: dict(zip(self.classes, class_accuracies(confusion), strict=True))
                for domain, confusion in confusions.items()
            },
            "confusion": {domain: confusion.tolist() for domain, confusion in confusions.items()},
        }

    def plot(self, path: Path) -> None:
        panels = {f"{domain} (held out)": confusion for domain, confusion in self.target.items()}
        panels |= {f"{domain} (validation)": confusion for domain, confusion in self.val.items()}
        plot_confusions({title: confusion.numpy() for title, confusion in panels.items()}, self.classes, path)


def evaluate(run: Path, root: Path | None = None, targets: Sequence[str] = (), device: str = "auto") -> Evaluation:
    """The run's own split of the data at `root`, by default where it trained; or every image of `targets` there."""
    folder = RunFolder(run)
    model = load_model(folder.require_model())
    settings = folder.settings().data
    settings = settings.model_copy(update={"root": root or settings.root})
    dataset = open_dataset(settings)
    if targets:
        dataset.require_domains(targets, "data.target")
        val, target = {}, {domain: dataset.by_domain[domain] for domain in targets}
    else:
        split = make_split(dataset, settings)
        val, target = split.val, split.target
        if dataset.fingerprint != folder.inputs()["data"]:
            notice(f"{dataset.root} has other files than the run had, so these numbers and its split may differ.")
    if unknown := {sample.label for samples in (val | target).values() for sample in samples} - set(model.classes):
        raise UserError(f"{dataset.root} has classes that {run} never learnt: {', '.join(sorted(unknown))}")
    chosen = pick_device(device)
    return Evaluation(model.classes, score_domains(model, val, chosen), score_domains(model, target, chosen))
