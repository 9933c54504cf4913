"""The pictures that a run adapts to, and the record that says so."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from sagnet_rp.data.broken import settle_broken
from sagnet_rp.data.contents import content_hashes, short_hash
from sagnet_rp.data.dataset import Dataset, Sample, plain_name
from sagnet_rp.data.images import find_images
from sagnet_rp.data.splits import ByDomain, Split, members_of
from sagnet_rp.errors import UserError, about, first_few
from sagnet_rp.settings.adaptation import AdaptationSettings
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.adaptation.teacher import Teacher

MARK = 16  # characters of a file's hash that a result keeps


@dataclass(frozen=True)
class NewPictures:
    """Pictures are told apart, and ordered, by their bytes: a path may spell a label."""

    settings: AdaptationSettings
    unlabelled: dict[str, Sample]
    labelled: dict[str, Sample]
    """Both by hash."""
    teacher: Teacher | None
    broken: list[str]

    @classmethod
    def find(cls, run: TrainSettings, dataset: Dataset, split: Split) -> Self:
        settings = run.adaptation
        assert settings
        if (settings.target_share or settings.shots) and not split.target:
            raise UserError("adaptation.target_share and adaptation.shots need a data.target with labels")
        target = "+".join(split.target or run.data.target)
        given = [sample for path in settings.unlabelled for sample in _unlabelled_in(_place(path, target))]
        given += _labelled_in(_place(settings.labelled, target), dataset.classes) if settings.labelled else []
        read = settle_broken(Dataset(dataset.root, given), run.data) if given else Dataset(dataset.root, [])

        labelled = _by_hash([*(sample for sample in read.samples if sample.label), *_shots(split, settings.shots)])
        blank = members_of(dataset.unlabelled) if settings.blank_labels else []
        shared = _share(split, settings.target_share)
        unlabelled = _by_hash([*(sample for sample in read.samples if not sample.label), *blank, *shared])
        unlabelled = {key: sample._replace(label="") for key, sample in unlabelled.items() if key not in labelled}
        if not unlabelled and (settings.teacher or not labelled):
            raise UserError(
                "adaptation has no unlabelled pictures: give --adaptation.unlabelled FOLDER, a CSV with blank labels, "
                "or for a benchmark --adaptation.target_share 0.5"
            )
        teacher = Teacher(_place(settings.teacher, target), dataset, split) if settings.teacher else None
        if teacher:
            _check_unlearnt(teacher, split, labelled)
        return cls(settings, unlabelled, labelled, teacher, read.broken)

    def inputs(self) -> dict[str, str]:
        labels = [(key, sample.label) for key, sample in self.labelled.items()]
        inputs = {"adaptation.pictures": short_hash([[*self.unlabelled], labels])}
        return inputs | ({"adaptation.teacher": self.teacher.digest} if self.teacher else {})

    def record(self) -> dict[str, Any]:
        """The part of a result's `adaptation` that is known before training."""
        return {
            "kind": "teacher" if self.teacher else "semi_supervised" if self.labelled else "unsupervised",
            "pictures": len(self.unlabelled),
            "labelled": [key[:MARK] for key in self.labelled],
            "teacher": self.teacher and self.teacher.record(),
        }

    def unseen(self, samples: Sequence[Sample]) -> list[bool]:
        return [key not in self.unlabelled for key in content_hashes([sample.path for sample in samples])]


def scored_targets(targets: ByDomain, adaptation: Mapping[str, Any] | None) -> ByDomain:
    """The targets without the pictures whose labels a run with this record learnt."""
    if not (learnt := set((adaptation or {}).get("labelled", ()))):
        return targets
    kept = {}
    for domain, samples in targets.items():
        keys = content_hashes([sample.path for sample in samples])
        kept[domain] = [sample for sample, key in zip(samples, keys, strict=True) if key[:MARK] not in learnt]
        if not kept[domain]:
            raise UserError(f"adaptation learns the label of every picture of {domain!r}, which leaves none to score")
    return kept


def _check_unlearnt(teacher: Teacher, split: Split, labelled: Mapping[str, Sample]) -> None:
    """A teacher may know a target picture's label only if the student is given it too, and so is not scored on it."""
    if learnt := set((teacher.result.adaptation or {}).get("labelled", ())):
        keys = content_hashes([sample.path for sample in members_of(split.target)])
        if count := sum(key[:MARK] in learnt and key not in labelled for key in keys):
            raise UserError(
                f"adaptation.teacher: {teacher.folder.path} learnt the labels of {count} pictures that this run would "
                "be scored on. Give it the same adaptation.shots and adaptation.labelled, or take another teacher"
            )


def _place(path: str, target: str) -> Path:
    return Path(path.replace("{target}", target)).expanduser()


def _unlabelled_in(place: Path) -> list[Sample]:
    with about("adaptation.unlabelled"):
        if not (paths := [place] if place.is_file() else find_images(place)):
            raise UserError(f"{place} holds no pictures")
    return [Sample(str(path), "unlabelled", "", str(path)) for path in paths]


def _labelled_in(folder: Path, classes: Sequence[str]) -> list[Sample]:
    with about("adaptation.labelled"):
        paths = find_images(folder)
        labels = [plain_name(next(iter(path.relative_to(folder).parts), "")) for path in paths]
        if not paths or (strangers := sorted({*labels} - {*classes})):
            found = first_few(strangers) if paths else "no pictures"
            raise UserError(f"{folder} must hold folders named {first_few(classes)}, but holds {found}")
    return [Sample(str(path), "labelled", label, str(path)) for path, label in zip(paths, labels, strict=True)]


def _by_hash(samples: Sequence[Sample]) -> dict[str, Sample]:
    keys = content_hashes([sample.path for sample in samples])
    # A file that cannot be opened has no hash. It is kept, so that the reader names it.
    return dict(sorted((key or sample.path, sample) for key, sample in zip(keys, samples, strict=True)))


def _share(split: Split, share: float) -> list[Sample]:
    chosen: list[Sample] = []
    for samples in split.target.values() if share else ():
        shuffled = [*_by_hash(samples).values()]
        chosen += shuffled[: max(1, round(share * len(shuffled)))]
    return chosen


def _shots(split: Split, shots: int) -> list[Sample]:
    by_class = defaultdict(list)
    for sample in _by_hash(members_of(split.target)).values() if shots else ():
        by_class[sample.domain, sample.label].append(sample)
    return [sample for members in by_class.values() for sample in members[:shots]]
