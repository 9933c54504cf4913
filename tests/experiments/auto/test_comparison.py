"""The comparison, with made-up candidates."""

import random
from statistics import fmean

import pytest
import torch
from scipy.stats import binomtest

from sagnet_rp.datasets.copies import Identity
from sagnet_rp.datasets.dataset import Sample
from sagnet_rp.datasets.splits import Split, members_of
from sagnet_rp.errors import UserError
from sagnet_rp.experiments.auto.budget import Costs
from sagnet_rp.experiments.auto.comparison import Comparison
from sagnet_rp.experiments.auto.folds import Folds
from sagnet_rp.experiments.auto.forecast import verdict
from sagnet_rp.experiments.auto.planning import TUNED, Planner, Recipe
from sagnet_rp.experiments.auto.symmetry import agreement
from sagnet_rp.experiments.auto.trials import Answers
from sagnet_rp.runs.config import run_settings
from sagnet_rp.runs.provenance import Provenance

CLASSES = ["0", "1"]


def split_of(domains, count=40, group=1):
    def pictures(domain, numbers):
        return [Sample("", domain, CLASSES[n % 2], f"{domain}/{n}", f"{domain}{n // group}") for n in numbers]

    train = {domain: pictures(domain, range(count)) for domain in domains}
    val = {domain: pictures(domain, range(9000, 9008)) for domain in domains}
    return Split(train, val, {}, "random", CLASSES, {domain: train[domain] + val[domain] for domain in domains})


def folds_of(split, copies=None, most=5):
    """`copies` gives some keys the content of others."""
    images = {one: Identity((copies or {}).get(one.key, one.key)) for one in members_of(split.sources)}
    return Folds.of(split, Provenance(), images, most)


def compared(folds, skills):
    """Each candidate is right with the chance of its skill, which may go by domain. Later ones are slower."""
    comparison = Comparison(folds, CLASSES, "accuracy", False)
    for place, (name, skill) in enumerate(skills.items()):
        comparison.latencies[name], comparison.answers[name] = place, []
        for split in folds.splits:
            samples = members_of(split.target)
            assert not {one.group for one in members_of(split.train)} & {one.group for one in samples}
            chances = [skill[one.domain] if isinstance(skill, dict) else skill for one in samples]
            wrong = [random.Random(f"{name}{one.key}").random() > p for one, p in zip(samples, chances, strict=True)]
            predicted = torch.tensor([int(one.label) for one in samples]) ^ torch.tensor(wrong)
            comparison.answers[name].append(Answers(predicted, predicted))
    return comparison


def test_a_domains_figure_is_that_of_the_candidate_that_the_others_choose():
    skills = {"even": dict.fromkeys("abc", 0.6), "lucky": {"a": 1, "b": 0.6, "c": 0.6}}
    found = verdict(compared(folds_of(split_of("abc", 400)), skills))
    assert found["winner"] == "lucky" and found["estimate"].chosen == {"a": "even", "b": "lucky", "c": "lucky"}
    assert found["estimate"].accuracy == pytest.approx(fmean(found["estimate"].by_domain.values()))
    assert found["estimate"].best < 0.7


@pytest.mark.parametrize(("slow", "winner"), [(0.81, "fast"), (0.9, "slow")])
def test_within_the_noise_the_faster_candidate_wins(slow, winner):
    assert verdict(compared(folds_of(split_of("abc", 300)), {"fast": 0.8, "slow": slow}))["winner"] == winner


@pytest.mark.parametrize(
    ("names_alone", "trained", "winner"), [(0.95, 0.98, "named"), (0.7, 0.98, "fast"), (0.93, 0.93, "fast")]
)
def test_a_candidate_that_knows_the_classes_by_name_wins_a_tie_and_no_more(names_alone, trained, winner):
    comparison = compared(folds_of(split_of("ab", 300)), {"fast": 0.98, "named": trained, "names": names_alone})
    pairs = zip(comparison.answers["named"], comparison.answers.pop("names"), strict=True)
    comparison.answers["named"] = [Answers(own.plain, own.adapted, names.plain) for own, names in pairs]
    assert verdict(comparison)["winner"] == winner


def test_choosing_among_coins_flatters_the_best_and_not_the_estimate():
    comparison = compared(folds_of(split_of("abcd", 80)), {str(number): 0.5 for number in range(60)})
    found = verdict(comparison)
    assert max(comparison.score(one, range(4)) for one in comparison.answers.values()) > 0.55
    assert found["estimate"].accuracy < 0.55 and "near chance" in found["warnings"][0]


def test_the_range_has_the_sampling_error_even_where_the_domains_agree():
    estimate = verdict(compared(folds_of(split_of("ab")), {"perfect": 1}))["estimate"]
    assert estimate.worst == 1 and estimate.interval == pytest.approx(tuple(binomtest(48, 48).proportion_ci(0.9)))


def test_many_domains_share_five_folds_and_each_keeps_its_own_figure():
    folds = folds_of(split_of("abcdefgh"))
    assert len(folds.splits) == 5 and [*verdict(compared(folds, {"one": 0.7}))["estimate"].by_domain] == [*"abcdefgh"]


def test_one_domain_is_dealt_in_whole_groups_and_gives_no_estimate():
    folds = folds_of(split_of("a", group=4))
    found = verdict(compared(folds, {"one": 0.7}))
    assert found["estimate"] is None and 0 < found["same_site_accuracy"] < 1
    assert sorted(len(split.target["a"]) for split in folds.splits) == [12, 12, 16]


def test_folders_called_train_and_val_are_not_two_sites():
    assert verdict(compared(folds_of(split_of(["train", "Val"])), {"one": 0.7}))["estimate"] is None


def test_an_image_with_a_copy_in_another_domain_is_not_scored():
    folds = folds_of(split_of("abc"), {"a/0": "b/7", "c/1": "c/2"})
    assert [len(members_of(split.target)) for split in folds.splits] == [47, 47, 48] and folds.left_out == 2
    with pytest.raises(UserError, match="cannot treat"):
        folds_of(split_of("ab"), {f"a/{n}": f"b/{n}" for n in range(9009)})


def test_a_sample_of_a_large_dataset_stands_for_all_of_it():
    folds = folds_of(split_of("abc", 1000)).sample(300)
    assert 250 < len(folds.samples) <= 330 and sum(folds.weights.values()) == pytest.approx(3 * 1008)


def test_changes_agree_only_where_they_have_a_common_direction():
    noise, peers = torch.randn(240, 50, generator=torch.Generator().manual_seed(0)), ~torch.eye(240, dtype=torch.bool)
    assert agreement(noise, peers) < 0.56 and agreement(noise + 0.3, peers) > 0.9


def test_more_time_buys_more_steps_and_no_more_pixels_than_the_images_have():
    split = split_of("abcde", 200)
    recipes = {TUNED: Recipe(run_settings(["auto/dinov2_tuned"], {"trainer.precision": "float32"}))}

    def effort(minutes, side=500, fixed=()):
        planner = Planner(
            split, lambda most: folds_of(split, most=most), Costs(torch.device("cpu")), minutes, None, fixed, side
        )
        settings = planner.schedule(recipes).recipes[TUNED].for_split(split)
        return settings.data.size, settings.trainer.max_steps, settings.data.per_domain

    assert effort(1) == (84, 100, 3) and effort(10**5) == (336, 3750, 3) and effort(10**5, side=32)[0] == 84
    assert effort(10**5, fixed=["trainer.max_steps"])[1] == 200
