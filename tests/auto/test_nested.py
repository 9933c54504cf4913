"""The comparison, with made-up candidates."""

import random
from statistics import fmean

import pytest
import torch

from sagnet_rp.datasets.copies import Identity
from sagnet_rp.datasets.dataset import Sample
from sagnet_rp.datasets.splits import Split, members_of
from sagnet_rp.errors import UserError
from sagnet_rp.experiments.cross_validation import Comparison, Parts, verdict
from sagnet_rp.runs.provenance import Provenance

CLASSES = ["0", "1"]


def split_of(domains, count=40, group=1):
    def pictures(domain, numbers):
        return [Sample("", domain, CLASSES[n % 2], f"{domain}/{n}", f"{domain}{n // group}") for n in numbers]

    train, val = (
        {domain: pictures(domain, numbers) for domain in domains} for numbers in (range(count), range(90, 99))
    )
    return Split(train, val, {}, "random")


def parts_of(split, copies=None):
    """`copies` gives some keys the content of others."""
    samples = members_of(split.train) + members_of(split.val)
    return Parts.of(split, Provenance(), {one: Identity((copies or {}).get(one.key, one.key)) for one in samples})


def guesses(penalty, train, test):
    """Coin tosses that depend on what was learnt from."""
    learnt = sorted({sample.domain for sample in train}), len(train)
    return [random.Random(repr((penalty, learnt, sample.key))).getrandbits(1) for sample in test]


def compared(split, penalties):
    def fit(train, test):
        assert not {sample.group for sample in train} & {sample.group for sample in test}
        return {penalty: torch.tensor(guesses(penalty, train, test)) for penalty in penalties}

    comparison = Comparison(parts_of(split), CLASSES, "accuracy")
    comparison.add("coin", fit)
    return comparison


@pytest.mark.parametrize("domains", ["ab", "abc", "abcd"])
def test_the_estimate_is_that_of_two_plain_loops(domains):
    split, penalties = split_of(domains), range(9, 0, -1)

    def accuracy(penalty, sources, test):
        found = guesses(penalty, [sample for name in sources for sample in split.train[name]], test)
        return fmean(str(guess) == sample.label for guess, sample in zip(found, test, strict=True))

    def left_out(penalty, sources, name):
        return accuracy(penalty, sources.replace(name, ""), split.train[name] + split.val[name])

    def choose(sources):
        if len(sources) == 1:
            scores = {penalty: accuracy(penalty, sources, split.val[sources]) for penalty in penalties}
            top = max(scores.values())
            return max(penalty for penalty in penalties if scores[penalty] >= top - (top * (1 - top) / 9) ** 0.5)
        return max(penalties, key=lambda penalty: round(fmean(left_out(penalty, sources, n) for n in sources), 9))

    expected = {name: left_out(choose(domains.replace(name, "")), domains, name) for name in domains}
    comparison = compared(split, penalties)
    estimate = verdict(comparison, [])["estimate"]
    assert comparison.best().penalty == choose(domains)
    assert estimate.by_domain == pytest.approx(expected)
    values = expected.values()
    assert (estimate.accuracy, estimate.worst, estimate.best) == pytest.approx(
        (fmean(values), min(values), max(values))
    )


def test_choosing_among_coins_flatters_the_winner_and_not_the_estimate():
    comparison = compared(split_of("abcd", count=80), range(1, 61))
    found = verdict(comparison, [])
    assert comparison.score(comparison.best()) > 0.55 > found["estimate"].accuracy
    assert "near chance" in found["warnings"][0]


def test_many_domains_share_five_parts_and_each_keeps_its_own_figure():
    comparison = compared(split_of("abcdefgh"), [1])
    assert len(comparison.parts) == 5
    assert list(verdict(comparison, [])["estimate"].by_domain) == list("abcdefgh")


def test_one_domain_is_dealt_in_whole_groups_and_gives_no_estimate():
    comparison = compared(split_of("a", group=4), [1])
    found = verdict(comparison, [])
    assert found["estimate"] is None and 0 < found["same_site_accuracy"] < 1
    assert sorted(map(len, comparison.parts.scored)) == [12, 12, 16]


def test_folders_called_train_and_val_are_not_two_sites():
    assert verdict(compared(split_of(["train", "Val"]), [1]), [])["estimate"] is None


def test_an_image_with_a_copy_in_another_domain_is_not_scored():
    parts = parts_of(split_of("abc"), {"a/0": "b/7", "c/1": "c/2"})
    assert [len(part) for part in parts.scored] == [48, 48, 49] and parts.left_out == 2
    with pytest.raises(UserError, match="cannot treat"):
        parts_of(split_of("ab"), {f"a/{n}": f"b/{n}" for n in range(99)})
