import shutil
import unicodedata

import pytest

from sagnet_rp.datasets.folders import find_dataset
from sagnet_rp.datasets.splits import make_split
from sagnet_rp.errors import UserError
from sagnet_rp.settings.data import DataSettings

DOMAINS, CLASSES = ["art", "photo", "sketch"], ["cat", "dog", "owl"]


def lines(domain, numbers, first=1, prefix=""):
    return [f"{prefix}{domain}/{label}/{n}.png {first + i}" for i, label in enumerate(CLASSES) for n in numbers]


def write_lists(folder, roles, name="{}_{}_kfold.txt", **options):
    folder.mkdir()
    for domain in DOMAINS:
        for role, numbers in roles.items():
            (folder / name.format(domain, role)).write_text("\n".join(lines(domain, numbers, **options)) + "\n")


@pytest.fixture
def listed(pictures, tmp_path):
    shutil.copytree(pictures, tmp_path / "images/kfold")
    write_lists(tmp_path / "splits", {"train": range(5), "crossval": [5, 6], "test": range(7)})
    return tmp_path


def split_of(root, target="sketch"):
    return make_split(find_dataset(root), DataSettings(target=target))


def sizes(split):
    return split.kind, *(len(next(iter(part.values()))) for part in (split.train, split.val, split.target))


@pytest.mark.parametrize("inner", ["", "images", "images/kfold"])
def test_sagnets_layout_from_any_level(listed, inner):
    assert sizes(split_of(listed / inner)) == ("official", 15, 6, 21)


def test_dassls_pacs_layout(pictures, tmp_path):
    shutil.copytree(pictures, tmp_path / "images")
    write_lists(tmp_path / "splits", {"train": range(5), "crossval": [5, 6], "test": range(7)}, prefix="/home/a b/")
    assert sizes(split_of(tmp_path)) == ("official", 15, 6, 21)


def test_dassls_domainnet_layout_validates_on_part_of_its_training_list(pictures, tmp_path):
    root = shutil.copytree(pictures, tmp_path / "domainnet")
    write_lists(root / "splits", {"train": range(5), "test": [5, 6]}, "{}_{}.txt", first=0)
    split = split_of(root)
    assert sizes(split) == ("random", 12, 3, 6)
    assert {sample.key[-5] for sample in split.train["art"] + split.val["art"]} == set("01234")


@pytest.mark.parametrize(
    ("folders", "expected"),
    [({"train": 4, "crossval": 2, "test": 3, "full": 6}, (12, 6, 9)), ({"train": 4, "val": 2}, (12, 6, 18))],
    ids=["vlcs", "office_home_dg"],
)
def test_dassls_role_folders(make_pictures, tmp_path, folders, expected):
    for role, count in folders.items():
        make_pictures(tmp_path, [f"{domain}/{role}" for domain in DOMAINS], count=count)
    assert sizes(split_of(tmp_path)) == ("official", *expected)
    assert find_dataset(tmp_path).classes == CLASSES


def test_domainbeds_layout_with_a_class_called_train(make_pictures, tmp_path):
    make_pictures(tmp_path, ["Art", "Real World"], ["train", "test"])
    assert find_dataset(tmp_path).classes == ["test", "train"]
    assert sizes(split_of(tmp_path, "Real World")) == ("random", 12, 2, 14)


def test_ordinary_mess_gives_the_clean_result(listed, tmp_path_factory):
    clean, images = find_dataset(listed), listed / "images/kfold"
    for folder in (listed, images, images / "art", images / "art/cat", listed / "splits"):
        for name in (".DS_Store", "Thumbs.db", "notes.txt", "._0.png", "__MACOSX/art/cat/._0.png"):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(b"\0\5\xff")
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    for linked in (images / "photo", images / "art/dog", images / "art/owl/0.png"):
        linked.symlink_to(shutil.move(linked, elsewhere))
    for file in (listed / "splits").glob("*_kfold.txt"):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b" \r\n\r\n"))
    assert find_dataset(listed).fingerprint == clean.fingerprint


def test_names_with_capitals_spaces_and_accents(make_pictures, tmp_path):
    make_pictures(tmp_path, ["a"], ["café noir"], count=2)
    make_pictures(tmp_path, ["b"], [unicodedata.normalize("NFD", "café noir")], count=2)
    (tmp_path / "a/café noir/0.png").rename(tmp_path / "a/café noir/my photo 1.PNG")
    (tmp_path / "splits").mkdir()
    (tmp_path / "splits/a_val.txt").write_text("a/café noir/my photo 1.PNG 0\n")
    dataset = find_dataset(tmp_path)
    assert dataset.classes == ["café noir"] and len(dataset.samples) == 4
    assert [sample.key for sample in dataset.official["a"]["val"]] == ["a/café noir/my photo 1.PNG"]


def test_classes_that_differ_in_case_are_named(listed):
    (listed / "images/kfold/photo/dog").rename(listed / "images/kfold/photo/Dog")
    with pytest.raises(UserError, match=r"differ only in case: photo/Dog and sketch/dog"):
        find_dataset(listed)


@pytest.mark.parametrize(
    ("file", "line", "message"),
    [
        ("train", "art/cat/9.png 1", "line 16: art/cat/9.png is not among the images of art"),
        ("train", "photo/cat/0.png 1", "photo/cat/0.png is not among the images of art"),
        ("test", "art/cat/0.png 2", "has label 2, but cat is 1 elsewhere"),
        ("crossval", "art/cat/0.png 1", "art/cat/0.png is in the training list too"),
    ],
)
def test_a_list_that_contradicts_the_folders_is_named(listed, file, line, message):
    with (listed / f"splits/art_{file}_kfold.txt").open("a") as stream:
        print(line, file=stream)
    with pytest.raises(UserError, match=f"art_{file}_kfold.txt") as caught:
        find_dataset(listed)
    assert message in str(caught.value)
    assert len(find_dataset(listed, read_lists=False).samples) == 63


def test_an_empty_list_is_named(listed):
    (listed / "splits/art_crossval_kfold.txt").write_text("\n")
    with pytest.raises(UserError, match=r"art_crossval_kfold\.txt lists no images"):
        find_dataset(listed)


def test_real_pacs_has_the_published_counts(shared):
    official = find_dataset(shared / "data/pacs").official
    assert {name: [len(roles[role]) for role in ("train", "val", "test")] for name, roles in official.items()} == {
        "art_painting": [1840, 208, 2048],
        "cartoon": [2107, 237, 2344],
        "photo": [1499, 171, 1670],
        "sketch": [3531, 398, 3929],
    }


@pytest.mark.parametrize("inner", ["images", "frames"])
def test_office_31s_layout(make_pictures, tmp_path, inner):
    make_pictures(tmp_path, [f"{domain}/{inner}" for domain in DOMAINS], count=1)
    (tmp_path / "art/annotations").mkdir()
    dataset = find_dataset(tmp_path)
    assert (dataset.domains, dataset.classes, dataset.warnings) == (DOMAINS, CLASSES, [])
    assert f"{tmp_path}/<domain>/{inner}/<class>: 9 images" in dataset.layout


def test_a_site_with_one_class_in_folders_of_its_own_keeps_that_class(make_pictures, tmp_path):
    make_pictures(tmp_path, ["a"], count=1)
    make_pictures(tmp_path, ["b/cat"], ["litter 1", "litter 2"], count=1)
    assert find_dataset(tmp_path).classes == CLASSES


def test_a_single_class_is_refused(make_pictures, tmp_path):
    with pytest.raises(UserError, match=r"single class, 'images'.*Domains, from <domain>: art, photo, sketch"):
        split_of(make_pictures(tmp_path, classes=["images"], count=2))


def test_what_plays_no_part_or_may_be_misread_is_named(make_pictures, tmp_path):
    make_pictures(tmp_path, ["old/art", "old/photo", "new/art"], count=1)
    for name in ("art_train.txt", "image_list/art.txt", "splits/fold1.txt", "old/labels.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("art/cat/0.png 0\n")
    (tmp_path / "LICENSE.txt").write_text("Free for research.")
    (tmp_path / "old/stray.jpg").touch()
    (tmp_path / "sketch").symlink_to("/no/such/disk")
    deeper, loose, dangling, lists = find_dataset(tmp_path).warnings
    assert "new/art/cat/0.png counts as 'art'" in deeper and "stray.jpg" in loose and "sketch" in dangling
    assert all(name in lists for name in ("art_train.txt", "image_list/art.txt", "fold1.txt", "labels.csv"))
    assert "LICENSE" not in lists


@pytest.mark.parametrize(
    "links",
    [
        {"art/cat/up": ".."},
        {"art/cat/top": "../..", "art/cat/beyond": "../../.."},
        {"art/up": "..", "art/here": ".", "here": ".", "up": ".."},
        {"art/cat/self": "self", "art/cat/a": "b", "art/cat/b": "a"},
    ],
)
def test_links_that_loop_change_nothing(pictures, tmp_path, links):
    root = shutil.copytree(pictures, tmp_path / "data")
    for link, target in links.items():
        (root / link).symlink_to(target)
    assert find_dataset(root).fingerprint == find_dataset(pictures).fingerprint


def test_a_folder_that_a_link_repeats_is_named(pictures, tmp_path):
    root = shutil.copytree(pictures, tmp_path / "data")
    (root / "latest").symlink_to("photo")
    assert "read twice" in find_dataset(root).warnings[0]
    (root / "art/cat/friends").symlink_to("../dog")
    with pytest.raises(UserError, match=r"art/cat/friends and .*art/dog are one folder"):
        find_dataset(root)


def test_a_folder_of_classes_is_one_domain(pictures):
    dataset = find_dataset(pictures / "art")
    assert (dataset.domains, dataset.classes, dataset.warnings) == (["all"], CLASSES, [])
    assert "art/<class>: 21 images" in dataset.layout
