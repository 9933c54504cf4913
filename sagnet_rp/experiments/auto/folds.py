"""The folds of `auto`'s cross-validation, each of which is treated as a new site in turn."""

from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace

from sagnet_rp.datasets.copies import copy_sets
from sagnet_rp.datasets.dataset import Sample
from sagnet_rp.datasets.splits import ByDomain, Split, even_sample, leave_out, members_of, only_those
from sagnet_rp.errors import UserError
from sagnet_rp.files.cache import short_hash
from sagnet_rp.runs.held_out import ScoredSplit
from sagnet_rp.runs.provenance import Images, Provenance

MOST_FOLDS, FEWEST_FOLDS = 5, 3


@dataclass(frozen=True)
class Folds:
    """A fold is a domain; of many domains, several; and of a single domain, a third."""

    splits: list[Split]
    """For each fold, a split that has it as the target and the other folds as the sources."""
    weights: Mapping[Sample, float]
    """How many images of its domain and class each scored image stands for."""
    groups: Mapping[Sample, int]
    """A number that an image shares with its copies and its group."""
    left_out: int
    """Images that are not scored, because a copy or their group could be learnt from in another fold."""

    @classmethod
    def of(cls, split: Split, earlier: Provenance, images: Images, most: int = MOST_FOLDS) -> "Folds":
        """Return the folds of a split's sources, for models that start from weights with the `earlier` provenance."""
        whole = {name: split.train[name] + split.val[name] for name in split.train}
        samples = members_of(whole)
        numbers = copy_sets([images[sample] for sample in samples], [sample.group for sample in samples])
        groups = dict(zip(samples, numbers, strict=True))
        has_one_domain = len(whole) == 1
        if has_one_domain:
            fold_of = _thirds(members_of(split.train), groups)
        else:
            fold_of = {sample: number % most for number, members in enumerate(whole.values()) for sample in members}

        def among(domains: ByDomain, folds: Container[int]) -> ByDomain:
            return only_those(domains, {sample for sample, fold in fold_of.items() if fold in folds})

        splits = []
        for others, own in leave_out(sorted(set(fold_of.values()))):
            val = split.val if has_one_domain else among(split.val, others)
            trial = replace(split, train=among(split.train, others), val=val, target=among(whole, own))
            trial = replace(trial, sources={name: split.sources[name] for name in val}, doubles=frozenset())
            splits.append(_scored_part(trial, earlier, images, has_one_domain))
        scored = [sample for trial in splits for sample in members_of(trial.target)]
        return cls(splits, dict.fromkeys(scored, 1.0), groups, len(fold_of) - len(scored))

    @property
    def samples(self) -> set[Sample]:
        """Every image that some fold learns from, validates on or scores."""
        parts = [part for split in self.splits for part in (split.train, split.val, split.target)]
        return {sample for part in parts for sample in members_of(part)}

    def sample(self, count: int) -> "Folds":
        """Return these folds with about `count` images in all, spread evenly over the domains and the classes."""
        everything = sorted(self.samples)
        if len(everything) <= count:
            return self
        val = {sample for split in self.splits for sample in members_of(split.val)}
        kept = set(even_sample([sample for sample in everything if sample not in val], count - count // 10))
        kept |= set(even_sample(sorted(val), count // 10))

        splits = []
        for split in self.splits:
            target = split.target | only_those(split.target, kept)
            splits.append(
                replace(split, train=only_those(split.train, kept), val=only_those(split.val, kept), target=target)
            )
        scored = [sample for split in splits for sample in members_of(split.target)]
        before = Counter((one.domain, one.label) for one in self.weights)
        after = Counter((one.domain, one.label) for one in scored)
        weights = {one: before[one.domain, one.label] / after[one.domain, one.label] for one in scored}
        return replace(self, splits=splits, weights=weights)


def _scored_part(trial: Split, earlier: Provenance, images: Images, has_one_domain: bool) -> Split:
    """Return the split without the images that an ordinary run on it would not score."""
    scored = ScoredSplit.of(trial, earlier | Provenance.of(trial, images), images)
    for name, samples in scored.split.target.items():
        if not samples or not (has_one_domain or scored.roles[name] == "held out"):
            raise UserError(
                f"auto cannot treat {name!r} as new: another domain holds its images or its groups, or the "
                "starting weights may have met them. Merge such domains, or start from other weights"
            )
    return replace(trial, target=scored.split.target)


def _thirds(samples: list[Sample], groups: Mapping[Sample, int]) -> dict[Sample, int]:
    """Return each image's fold. Whole groups are dealt like cards, class by class."""
    order = {groups[sample]: (sample.label, short_hash(sample.group or sample.key)) for sample in samples}
    if len(order) < FEWEST_FOLDS:
        raise UserError(f"a single domain needs at least {FEWEST_FOLDS} training images, or groups of them")
    fold_of = {group: place % FEWEST_FOLDS for place, group in enumerate(sorted(order, key=order.__getitem__))}
    return {sample: fold_of[groups[sample]] for sample in samples}
