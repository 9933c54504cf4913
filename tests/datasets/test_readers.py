"""The CSV and list readers: the right result for what people write, and a result or a short error for anything."""

import csv
import io
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagnet_rp.datasets.benchmarks import open_dataset
from sagnet_rp.datasets.folders import find_dataset
from sagnet_rp.datasets.splits import make_split
from sagnet_rp.errors import UserError
from sagnet_rp.files.text import read_csv
from sagnet_rp.settings.data import DataSettings

FILES = [f"{domain}/{label}/{n}.png" for domain in "ab" for label in ("cat", "dog") for n in range(2)]
WORDS = [*FILES, "path", "label", "domain", "split", "val", "a", "1", "9" * 5000, "é" * 300, "..", "/", "\\", "²"]
SOUP = st.lists(st.sampled_from([*WORDS, *',;\t"\n\r \0\ufeff\x1c\u2028']), max_size=30).map("".join)
ANYTHING = SOUP.map(str.encode) | st.binary(max_size=40)


@pytest.fixture(scope="module")
def root(make_pictures, tmp_path_factory):
    root = make_pictures(tmp_path_factory.mktemp("readers"), "ab", ["cat", "dog"], count=2)
    (root / "splits").mkdir()
    return root


def index(root, header, rows):
    (root / "index.csv").write_text("\n".join([header, *(",".join(row) for row in rows)]))
    return root / "index.csv"


def result_or_short_error(path):
    try:
        assert {sample.key for sample in find_dataset(path).samples} <= {*FILES}
    except UserError as error:
        assert str(path) in str(error) and len(str(error)) < 2500


@given(
    rows=st.lists(st.lists(st.text(',;\t"\n é=0a', min_size=1).map(str.strip).filter(bool), min_size=2, max_size=2)),
    delimiter=st.sampled_from(",;\t"),
    ending=st.sampled_from(["\n", "\r\n"]),
    above=st.sampled_from(["", "\ufeff", "\n", "My table, 2024\n;;\n"]),
)
def test_a_table_reads_back_as_it_was_written(root, rows, delimiter, ending, above):
    csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator=ending).writerows([["X", "y "], *rows])
    (root / "table.csv").write_bytes((above + text.getvalue()).encode())
    assert [[row.cells["x"], row.cells["y"]] for row in read_csv(root / "table.csv", ["x", "y"]).rows] == rows


@given(header=st.sampled_from([b"", b"path,label,domain\n", b"path;label;domain;split\na/cat/0.png;"]), rest=ANYTHING)
def test_any_csv_gives_a_dataset_or_a_short_error(root, header, rest):
    (root / "any.csv").write_bytes(header + rest)
    result_or_short_error(root / "any.csv")


@given(start=st.sampled_from([b"", b"a/cat/0.png "]), rest=ANYTHING)
def test_any_list_gives_a_dataset_or_a_short_error(root, start, rest):
    (root / "splits/a_val.txt").write_bytes(start + rest)
    result_or_short_error(root)


@given(
    chosen=st.sets(st.sampled_from(FILES[:4]), min_size=1),
    form=st.sampled_from(["{} 1", "{}\t1", "{},1", '"{}";1', "{}", "./{} 1  ", "C:\\my data\\{} 1"]),
    ending=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
)
def test_a_list_names_its_images_however_it_is_spelled(root, chosen, form, ending):
    (root / "splits/a_val.txt").write_bytes(ending.join(map(form.format, sorted(chosen))).encode())
    assert {sample.key for sample in find_dataset(root).official["a"]["val"]} == chosen


@pytest.mark.parametrize("site", ["site", "group"])
def test_columns_can_have_other_names(root, site):
    rows = [(name, *name.split("/")[1::-1]) for name in FILES]
    expected = find_dataset(index(root, "path,label,domain", rows)).fingerprint
    file, columns = index(root, f"File,class,{site}", rows), {"path": "file", "label": "Class", "domain": site}
    assert open_dataset(DataSettings(root=file, columns=columns)).fingerprint == expected
    with pytest.raises(UserError, match="no column patient"):
        open_dataset(DataSettings(root=file, columns=columns | {"group": "patient"}))


def test_blank_labels_are_images_without_a_label(root, capsys):
    rows = [(name, name.split("/")[1] if name[0] == "a" else "", name[0]) for name in FILES]
    settings = DataSettings(root=index(root, "path,label,domain", rows), target="b")
    dataset = open_dataset(settings)
    assert [sample.key for sample in dataset.unlabelled["b"]] == FILES[4:] and "4 of b" in capsys.readouterr().err
    assert (dataset.domains, dataset.classes, make_split(dataset, settings).target) == (["a"], ["cat", "dog"], {})
    with pytest.raises(UserError, match="no image of 'b' has a label"):
        make_split(dataset, DataSettings(sources="b"))


@pytest.mark.parametrize(("stored", "written"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_a_csv_finds_a_file_whose_accents_are_stored_otherwise(make_pictures, tmp_path, stored, written):
    make_pictures(tmp_path, [unicodedata.normalize(stored, "été")], ["cat"], count=1)
    file = index(tmp_path, "path,label,domain", [(unicodedata.normalize(written, "été/cat/0.png"), "cat", "a")])
    assert find_dataset(file).samples[0].path == str(tmp_path / unicodedata.normalize(stored, "été/cat/0.png"))


def test_domain_gap_reads_a_csv_by_its_columns(cli, pictures, tiny_run, tmp_path):
    file = index(tmp_path, "file,label,domain", [(str(p), p.parts[-2], p.parts[-3]) for p in pictures.glob("*/*/*")])
    (gap,) = cli(
        "domain-gap", tiny_run, "--data.root", file, "--data.columns.path=file", "--out", tmp_path, "--json"
    ).json
    assert gap["images"] == 21


def test_labels_that_look_like_a_slip_are_named(root, capsys):
    labels = ["t-shirt", "T shirt", "sock", "sock.", "A+", "A-", "1.5", "15"]
    open_dataset(DataSettings(root=index(root, "path,label,domain", zip(FILES, labels, "a" * 8, strict=True))))
    assert capsys.readouterr().err.endswith("different: 'T shirt' and 't-shirt'; 'sock' and 'sock.'\n")
