"""`label.html`, in a browser."""

import csv
from pathlib import Path

import pytest

from sagnet_rp import certify, label, train
from sagnet_rp.datasets.labels import read_labels


@pytest.fixture
def tab(browser):
    """Opens a page in a new tab of one profile. No page may raise an error."""
    profile, faults = browser.new_context(), []

    def open_tab(drawn):
        page = profile.new_page()
        page.on("pageerror", lambda fault: faults.append(fault))
        page.goto(drawn.page.absolute().as_uri())
        return page

    yield open_tab
    profile.close()
    assert not faults


@pytest.fixture
def drawn(site):
    """Its classes b, g and r have the keys 1, 2 and 3."""
    return label("run", site, count=40, out="audit")


def saved(page, file):
    with page.expect_download() as download:
        page.keyboard.press("Control+s")
    download.value.save_as(file)
    return [*csv.DictReader(Path(file).read_text().splitlines())]


def labels(page):
    return [text.partition(". ")[2] for text in page.locator("#given button").all_inner_texts()][::-1]


def for_classes(classes, tiny, make_pictures, folder, count):
    data = make_pictures(folder / "data", ["art", "sketch"], classes, 4)
    run = train("probe", tiny, data={"root": data}, out=folder / "run")
    return label(run, make_pictures(folder / "site", ["<b>"], classes, 8, 33), count=count, out=folder / "audit")


def test_names_that_try_to_be_markup_a_formula_or_a_missing_value_stay_text(tab, tiny, make_pictures, tmp_path):
    odd = ["<img src=x onerror=alert(1)>", "=1+1", 'say "a, b"', "NA", "<!--<script>"]
    classes = [*odd, *(f"part {n}" for n in range(30))]
    drawn = for_classes(classes, tiny, make_pictures, tmp_path, 200)
    page = tab(drawn)
    assert page.locator("#classes button").count() == 35 and page.locator("#classes img").count() == 105
    for key in ("?", "?", "Backspace"):
        page.keyboard.press(key)
    for name in [*odd, "part 1"]:
        page.keyboard.insert_text(name)
        page.keyboard.press("Enter")
    page.reload()
    assert page.inner_text("#count") == "7 of 200 labelled"
    file = tmp_path / drawn.csv_name
    assert "'=1+1" in [row["label"] for row in saved(page, file)]
    expected = [*zip(drawn.images, ["", *odd, "part 1"], strict=False)]
    assert [(one.path, one.label) for one in read_labels(file, classes)] == expected


@pytest.mark.parametrize(("classes", "keys"), [("0123", ["1", "3"]), (["1", "10", "3"], ["1", "Enter", "3", "Enter"])])
def test_a_digit_is_the_class_of_that_name(tab, tiny, make_pictures, tmp_path, classes, keys):
    page = tab(for_classes(classes, tiny, make_pictures, tmp_path, 10))
    for key in keys:
        page.keyboard.press(key)
    assert labels(page) == ["1", "3"]


def test_an_older_tab_does_not_overwrite_newer_progress(tab, drawn):
    old = tab(drawn)
    old.keyboard.type("111")
    old.evaluate("window.onstorage = window.onfocus = null")  # as in a tab that the browser has put to sleep
    new = tab(drawn)
    new.keyboard.type("2" * 30)
    old.wait_for_function("JSON.parse(localStorage.getItem(task.key)).answers.length === 33")
    old.keyboard.type("3")
    assert labels(old) == ["b"] * 3 + ["g"] * 30
    new.reload()
    assert new.inner_text("#count") == "33 of 40 labelled"


def test_a_double_click_labels_once_and_backspace_over_a_typo_deletes_no_label(tab, drawn):
    page = tab(drawn)
    page.locator("#classes button").nth(1).dblclick()
    page.keyboard.type("1xy")
    for _ in range(5):
        page.keyboard.press("Backspace")
    assert labels(page) == ["g", "b"]
    page.keyboard.press("Control+z")
    assert labels(page) == ["g"]


def test_the_keys_work_after_any_click_and_the_image_zooms(tab, drawn):
    page = tab(drawn)
    width = page.locator("#image").bounding_box()["width"]
    page.click("#image")
    assert page.locator("#image").bounding_box()["width"] > 2 * width > 1200
    page.keyboard.type("1")
    with page.expect_download():
        page.click("#save")
    assert "Saved 1 labels" in page.inner_text("#saved") and "audit.csv" in page.inner_text("#saved")
    page.keyboard.type("2r")
    page.keyboard.press("Enter")
    assert labels(page) == ["b", "g", "r"] and "changes since" in page.inner_text("#saved")


def test_a_given_label_can_be_changed_and_all_can_be_deleted(tab, drawn):
    page = tab(drawn)
    page.keyboard.type("123")
    page.locator("#given button").last.click()
    page.keyboard.type("32")
    assert labels(page) == ["r", "g", "r", "g"]
    for answer, left in (("dismiss", 4), ("accept", 0)):
        page.once("dialog", lambda dialog, answer=answer: getattr(dialog, answer)())
        page.click("#restart")
        assert len(labels(page)) == left


def test_the_saved_file_has_the_groups_and_certifies(tab, site, write_labels):
    paths = sorted(site.glob("*/*.png"))
    write_labels("images.csv", paths, [""] * 120, [f"p{number // 2}" for number in range(120)])
    drawn = label("run", "images.csv", count=20, out="audit")
    page = tab(drawn)
    page.keyboard.type("".join(str("bgr".index(Path(path).parent.name) + 1) for path in drawn.images))
    rows = saved(page, drawn.csv_name)
    assert [row["group"] for row in rows] == [
        f"p{paths.index(Path(path).relative_to(Path.cwd())) // 2}" for path in drawn.images
    ]
    assert certify("run", labels=drawn.csv_name).certificates["run"].overall.right == 20
