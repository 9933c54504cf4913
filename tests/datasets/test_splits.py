import csv
import hashlib
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagnet_rp.datasets.dataset import Dataset, Sample
from sagnet_rp.datasets.folders import find_dataset
from sagnet_rp.datasets.splits import make_split
from sagnet_rp.errors import UserError
from sagnet_rp.settings.data import DataSettings


def dataset(counts, group=lambda domain, label, n: ""):
    samples = [
        Sample("", domain, label, f"{domain}/{label}/{n:03}", group(domain, label, n))
        for domain in "abc"
        for label, count in counts.items()
        for n in range(count)
    ]
    return Dataset(Path("data"), samples)


def test_a_random_split_is_stratified_and_follows_its_own_seed():
    data = dataset({"many": 200, "few": 20, "two": 2, "one": 1})
    split, again, other = (make_split(data, DataSettings(target="c", split_seed=seed)) for seed in (0, 0, 1))
    assert Counter(sample.label for sample in split.val["a"]) == {"many": 20, "few": 2, "two": 1}
    assert sorted(split.train["a"] + split.val["a"]) == sorted(data.by_domain["a"])
    assert split == again != other and split.target == {"c": data.by_domain["c"]}


@given(seed=st.integers(0, 999), patients=st.integers(8, 30))
def test_a_group_never_spans_training_and_validation(seed, patients):
    rng = np.random.default_rng(seed)
    data = dataset({"ill": 30, "well": 60}, lambda *_: f"patient {rng.integers(patients)}")
    split = make_split(data, DataSettings(split_seed=seed, val_fraction=0.2))
    train, val = ({s.group for members in part.values() for s in members} for part in (split.train, split.val))
    assert val and train and not train & val


def test_domainbeds_holdout():
    data = dataset({"x": 30, "y": 21})
    split = make_split(data, DataSettings(target="c", split="domainbed", split_seed=2))
    order = list(range(51))
    np.random.RandomState(int(hashlib.md5(b"(2, 1)").hexdigest(), 16) % 2**31).shuffle(order)
    assert split.val["b"] == [data.by_domain["b"][n] for n in order[:10]]
    assert [len(split.train["b"]), len(split.target["c"])] == [41, 41]


@pytest.fixture
def sheet(pictures, tmp_path):
    """`sheet(rows)` saves a CSV beside a link to the images."""
    (tmp_path / "my images").symlink_to(pictures)

    def save(rows, encoding="utf-8", **dialect):
        with (tmp_path / "index.csv").open("w", newline="", encoding=encoding) as file:
            csv.writer(file, **dialect).writerows(rows)
        return tmp_path / "index.csv"

    return save


ROWS = [
    [f"my images/{domain}/{label}/{n}.png", name, domain, "val" if n == 3 else "", f"{domain} burst {n}"]
    for domain in ("art", "photo")
    for label, name in (("cat", 'chat, "tigré"'), ("dog", "007"), ("owl", "None"))
    for n in range(4)
]
HEADER = ["path", "label", "domain", "split", "group"]


@pytest.mark.parametrize(
    "options", [{}, {"encoding": "utf-8-sig", "delimiter": ";"}, {"delimiter": "\t"}, {"quoting": csv.QUOTE_ALL}]
)
def test_a_csv_as_a_spreadsheet_saves_it(sheet, options):
    rows = [["Notes", "Group", "Split ", "Domain", "Label", "Path", ""], *(["a\nb", *row[::-1], ""] for row in ROWS)]
    data = find_dataset(sheet([*rows, [""] * 7], **options))
    assert data.classes == ["007", "None", 'chat, "tigré"'] and all(Path(s.path).is_file() for s in data.samples)
    split = make_split(data, DataSettings(target="photo"))
    assert split.kind == "official" and [sample.group for sample in split.val["art"]] == ["art burst 3"] * 3


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([["picture", "label", "domain"]], "no column path; it has picture.*--data.columns.path"),
        ([HEADER], "lists no images"),
        ([HEADER, ["gone.png", "a", "b"]], r"line 2: .*gone\.png does not exist"),
        ([HEADER, [ROWS[0][0], "", "art"]], "none of its images has a label"),
        ([HEADER, [*ROWS[0][:3], "dev"]], "line 2: split is 'dev'"),
        ([HEADER, ROWS[0], [ROWS[0][0], "owl", "art"]], "line 3: .* is listed before"),
        ([HEADER, [*ROWS[0], "extra"]], "line 2: 6 cells under 5 columns"),
        ([HEADER, [*ROWS[0][:4], "art burst 3"], *ROWS[1:]], "groups in both training and validation: art burst 3"),
    ],
)
def test_a_bad_csv_is_named_with_its_line(sheet, rows, message):
    with pytest.raises(UserError, match=rf"index\.csv.*{message}"):
        make_split(find_dataset(sheet(rows)), DataSettings())


def test_a_csv_trains(cli, tiny, sheet, tmp_path):
    root = sheet([HEADER, *ROWS])
    run = cli(
        "train", "-c", "custom", tiny, "--data.root", root, "--data.target=art", "--out", tmp_path / "r", "--json"
    )
    assert run.json["target_images"] == {"art": 12} and run.json["selection_metric"] == "balanced_accuracy"
