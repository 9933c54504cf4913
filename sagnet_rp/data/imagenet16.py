"""16-class ImageNet: 207 of the 1,000 classes, merged into everyday categories.

The mapping is that of Geirhos et al., "Generalisation in humans and deep neural networks" (2018), as their study of
shape bias (2019) uses it.
"""

from functools import cache
from pathlib import Path

from sagnet_rp.data.dataset import Dataset, Role, Sample
from sagnet_rp.data.images import find_images
from sagnet_rp.errors import UserError

DOMAIN = "imagenet"


def _spans(*spans: tuple[int, int]) -> tuple[int, ...]:
    return tuple(index for first, last in spans for index in range(first, last + 1))


CATEGORIES: dict[str, tuple[int, ...]] = {
    "airplane": (404,),
    "bear": (294, 295, 296, 297),
    "bicycle": (444, 671),
    "bird": _spans((8, 8), (10, 16), (18, 20), (22, 24), (80, 83), (87, 96), (98, 100), (127, 133), (135, 145)),
    "boat": (472, 554, 625, 814, 914),
    "bottle": (440, 720, 737, 898, 899, 901, 907),
    "car": (436, 511, 817),
    "cat": (281, 282, 283, 284, 285, 286),
    "chair": (423, 559, 765, 857),
    "clock": (409, 530, 892),
    "dog": _spans(
        (152, 191), (193, 203), (205, 226), (228, 241), (243, 250), (252, 257), (259, 259), (261, 263), (265, 268)
    ),
    "elephant": (385, 386),
    "keyboard": (508, 878),
    "knife": (499,),
    "oven": (766,),
    "truck": (555, 569, 656, 675, 717, 734, 864, 867),
}
"""Each category's positions among the outputs of a 1,000-way ImageNet classifier."""


@cache
def synsets() -> tuple[str, ...]:
    """The WordNet names of the 1,000 classes, such as `n02691156`, in the order of a classifier's outputs."""
    from timm.data import ImageNetInfo  # takes seconds, which reading the table above should not

    return tuple(ImageNetInfo().label_names())


def category_of_synset() -> dict[str, str]:
    return {synsets()[index]: category for category, indices in CATEGORIES.items() for index in indices}


def read_imagenet16(root: Path | None) -> Dataset:
    """The 16 categories of a folder with `train/<synset>/*`, as one domain. `val/<synset>/*` validates, if present."""
    if root is None:
        raise UserError("ImageNet cannot be downloaded: give --data.root, a folder that holds train/<synset>/*")
    if not root.is_dir():
        raise UserError(f"{root}: no such folder")
    train = _samples(root / "train" if (root / "train").is_dir() else root, root)
    if missing := sorted(set(CATEGORIES) - {sample.label for sample in train}):
        raise UserError(f"{root} has no pictures of {', '.join(missing)} in folders such as train/n02691156")
    roles: dict[Role, list[Sample]] = {"train": train, "val": _samples(root / "val", root)}
    return Dataset(root, train + roles["val"], {DOMAIN: roles} if roles["val"] else {})


def _samples(folder: Path, root: Path) -> list[Sample]:
    return [
        Sample(str(path), DOMAIN, category, key=path.relative_to(root).as_posix())
        for synset, category in sorted(category_of_synset().items())
        if (folder / synset).is_dir()
        for path in find_images(folder / synset)
    ]
