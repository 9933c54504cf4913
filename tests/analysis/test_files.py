import json
from pathlib import Path

import pytest

from sagnet_rp.datasets.benchmarks import CATEGORIES, read_imagenet16, synsets
from sagnet_rp.datasets.cue_conflict import find_stimuli, read_decisions
from sagnet_rp.errors import UserError

HEADER = "subj,session,trial,rt,object_response,category,condition,imagename\n"


def test_a_name_gives_shape_texture_and_their_sources(tmp_path, picture):
    picture(file := tmp_path / "Sea_lion10-Oven2.JPG")
    (tmp_path / "._cat1-dog1.png").touch()
    assert find_stimuli(tmp_path) == [(file, "sea_lion", "oven", "sea_lion10", "oven2")]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["cat1-dog1.png", "holiday.png"], r"holiday\.png: the name gives no shape and texture"),
        (["cat1-dog1.png", "cat1-dog1.jpg"], "would count twice"),
        (["cat1-cat2.png"], "no image whose shape and texture differ"),
        ([], "no such folder"),
    ],
)
def test_bad_stimuli_are_named(names, message, tmp_path, picture):
    for name in names:
        picture(tmp_path / "stimuli" / name)
    with pytest.raises(UserError, match=message):
        find_stimuli(tmp_path / "stimuli")


def test_people_are_pooled_and_networks_stay_apart_in_joined_files():
    subjects = ("subject-01", "Subject_02", "vgg16", "alexnet")
    rows = (f"{HEADER}{name},1,1,NaN,na,cat,0,0001_s5n_s01_0_cat_00_cat3-oven2.png\n" for name in subjects)
    (file := Path("all.csv")).write_text("\ufeff" + "".join(rows).replace(",", ";"), encoding="utf-8")
    found = read_decisions(file)
    assert [(each.network, each.answers) for each in found] == [
        (None, ["na"] * 2),
        ("vgg16", ["na"]),
        ("alexnet", ["na"]),
    ]
    assert found[0].stimuli[0][1:] == ("cat", "oven", "cat3", "oven2")


def test_an_answer_that_is_no_category_is_reported(capsys):
    answers = ("Cat", "tabby", "na", "", "truck", "tabby", "moss")
    rows = "".join(f"net,1,1,0,{answer},cat,0,cat1-moss1.png\n" for answer in answers)
    (file := Path("net.csv")).write_text(HEADER + rows)
    assert len(read_decisions(file)[0].answers) == 7
    assert capsys.readouterr().err.endswith("count for neither cue: 'tabby' (2)\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label\na,b\n", "no column object_response"),
        (HEADER, "no decisions"),
        (HEADER + "net,1,1,0,cat,cat,0,plain.png\n", "line 2: imagename 'plain.png'"),
        (HEADER + "net,1,1,0,cat,dog,0,cat1-oven1.png\n", "line 2: imagename 'cat1-oven1.png' with category 'dog'"),
        (HEADER + "net,1,1\n", "line 2: 3 cells"),
    ],
)
def test_bad_decisions_are_named(text, message):
    (file := Path("bad.csv")).write_text(text)
    with pytest.raises(UserError, match=rf"bad\.csv.*{message}"):
        read_decisions(file)


def test_the_mapping_is_the_studys(shared):
    published = json.loads((shared / "data" / "imagenet-16-categories.json").read_text())
    assert {name: list(members) for name, members in CATEGORIES.items()} == published


def test_imagenet_is_merged_into_the_categories(tmp_path, picture):
    wanted = {synsets()[index]: name for name, members in CATEGORIES.items() for index in (members[0], members[-1])}
    assert wanted["n02690373"] == "airplane"
    for synset in (*wanted, "n01440764"):
        picture(tmp_path / "train" / synset / "a.JPEG")
    picture(tmp_path / "val" / "unsorted.JPEG")
    dataset = read_imagenet16(tmp_path)
    assert {Path(sample.path).parent.name: sample.label for sample in dataset.samples} == wanted
    assert not dataset.official

    picture(tmp_path / "val" / "n02690373" / "b.JPEG")
    assert [sample.key for sample in read_imagenet16(tmp_path).official["imagenet"]["val"]] == ["val/n02690373/b.JPEG"]
    with pytest.raises(UserError, match="no images of bear"):
        read_imagenet16(tmp_path / "val")
