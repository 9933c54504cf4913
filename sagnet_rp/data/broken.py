"""Files that cannot be read: all are named at once, or tolerated, or left out, as `data.broken` says."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from sagnet_rp.data.contents import survey
from sagnet_rp.data.dataset import Dataset, Sample
from sagnet_rp.data.images import read_image
from sagnet_rp.data.threads import NAMED
from sagnet_rp.errors import UserError, first_few
from sagnet_rp.files.progress import notice
from sagnet_rp.settings.data import DataSettings


def find_faults(samples: Iterable[Sample], settings: DataSettings, tolerate_truncated: bool) -> dict[Sample, str]:
    """What is wrong with each file that cannot be read."""

    def fault(path: Path) -> str:
        read_image(path, settings.value_range, tolerate_truncated)
        return ""

    samples = [*samples]
    question = f"readable {settings.value_range} {tolerate_truncated}"
    answers = survey([sample.path for sample in samples], fault, question, "Checking")
    return {sample: str(answer) for sample, answer in zip(samples, answers, strict=True) if answer}


def settle_broken(dataset: Dataset, settings: DataSettings) -> Dataset:
    """The dataset, with a record of the files that are tolerated or skipped, and without the skipped ones."""
    if settings.broken == "refuse":
        return dataset
    faults = find_faults(dataset.all_samples, settings, tolerate_truncated=False)
    if settings.broken == "tolerate":
        hopeless = find_faults(faults, settings, tolerate_truncated=True)
        cut = [sample.key for sample in faults if sample not in hopeless]
        if cut:
            notice(f"Cut short, and read as far as they go: {first_few(cut)}")
        return replace(dataset, broken=cut)
    if faults.keys() >= {*dataset.samples}:
        raise UserError(f"{dataset.root}: no picture can be read: {first_few([*faults.values()])}")
    if faults:
        notice(f"Left out, since they cannot be read: {first_few([*faults.values()])}")
    return replace(dataset.without(faults), broken=[sample.key for sample in faults])


@contextmanager
def naming_all_broken(samples: Iterable[Sample], settings: DataSettings) -> Iterator[None]:
    """If the block stops at some of these files, read them all, so that one message names every broken one."""
    try:
        yield
    except (UserError, OSError):
        faults = [*find_faults(samples, settings, settings.broken == "tolerate").values()]
        if not faults:
            raise
        advice = (
            f"Mend or remove {'it' if len(faults) == 1 else 'them'}, or leave such files out with --data.broken skip"
        )
        if settings.broken == "refuse" and any("truncated" in fault for fault in faults):
            advice += ". --data.broken tolerate reads what there is of a file that is cut short"
        if len(faults) > NAMED:
            advice += ". `sagnet-rp data check --json` lists them all"
        raise UserError(f"{first_few(faults, NAMED)}. {advice}") from None
