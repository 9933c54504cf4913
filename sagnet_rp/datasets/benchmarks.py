"""Public datasets: where they come from, and how any dataset is opened.

16-class ImageNet merges 207 of the 1,000 classes into everyday categories, as in Geirhos et al., "Generalisation in
humans and deep neural networks" (2018), and their study of shape bias (2019).
"""

import os
import shutil
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock

from sagnet_rp.datasets.archives import unpack
from sagnet_rp.datasets.dataset import Dataset, Role, Sample, lookalikes, plain_name
from sagnet_rp.datasets.demo import demo_root
from sagnet_rp.datasets.folders import find_dataset
from sagnet_rp.datasets.identity import settle_broken
from sagnet_rp.errors import UserError, first_line
from sagnet_rp.files.cache import cache_home, download, file_sha256
from sagnet_rp.files.progress import notice
from sagnet_rp.files.walk import find_images
from sagnet_rp.files.writing import atomic
from sagnet_rp.settings.data import DataSettings

GITHUB = "https://github.com"

PACS = "flwrlabs/pacs"
PACS_REVISION = "394113073258ead631f617d2e13bb377c0715c4b"
PACS_SHA256 = "4fc041ee92eec6043fe6e2859e8bdd138e5f958bc621afd153879812cbe65ff5"
PACS_CLASSES = ("dog", "elephant", "giraffe", "guitar", "horse", "house", "person")
PACS_LISTS = "DeLightCMU/RSC/raw/bf6d280c/Domain_Generalization/data/correct_txt_lists"
PACS_LIST_SHA256 = {
    "art_painting_crossval_kfold.txt": "107df27227941f75cbc871a8db483d9f550d537c925aaaca8cd18eb9cc79c500",
    "art_painting_test_kfold.txt": "4943fe963e2096e55f15ec83e186007fe4bb51e85b84c5ec040528281a9affeb",
    "art_painting_train_kfold.txt": "f2b08879408bc8951cb4e6d79a0ecf8f12c2f9ebd7933499922b87c4e96cd67e",
    "cartoon_crossval_kfold.txt": "a3e6ad7b3906fda800f7b2f3c34cf9f5702ddc40375ab99cc7a181d14c5330af",
    "cartoon_test_kfold.txt": "a515fc79fdc21c42d66f4286161dd37da079ef0360c5728800b959f1558f72df",
    "cartoon_train_kfold.txt": "937e5927d409b3c3aa1f925414dfadf107a3ea734c1f6318fd1223ecbec2449c",
    "photo_crossval_kfold.txt": "94bf87cf84141c9a3b7a5748fd88f910127c73bb471546d585dd9a21be6762f0",
    "photo_test_kfold.txt": "9c5a0b350154c390d7ca73c3b67eba27116ac56d1f4c49b3d642da2b6db3df3e",
    "photo_train_kfold.txt": "4666345041ae3dd447427d46ef8a2b698a4467205dfc0bd0fd0aff636b38ba41",
    "sketch_crossval_kfold.txt": "eca14c0838824751024868e0e6ecc7380ad0f77dc327ecd3a1f948bdebf92509",
    "sketch_test_kfold.txt": "d03f5d6d35c24abd3321bab3f7f14364f91069c491f99966cc841c64a8e715ef",
    "sketch_train_kfold.txt": "e4b4df3a95f67c65cb4a6daff0baa26954ab622e88df84cd76f839daad601539",
}
OFFICE_HOME = "flwrlabs/office-home"
STIMULI_ARCHIVE = "rgeirhos/texture-vs-shape/archive/ccd0c01.zip"
STIMULI_FOLDER = "style-transfer-preprocessed-512"
DOMAIN = "imagenet"


def open_dataset(settings: DataSettings) -> Dataset:
    """Return the dataset that these settings mean, ready to split, and tell the user how it was read."""
    dataset = read_dataset(settings)
    for line in filter(None, [dataset.layout, *dataset.warnings]):
        notice(line)
    return settle_broken(dataset, settings)


def read_dataset(settings: DataSettings) -> Dataset:
    """Return the dataset at `root`, or else the named one, which is generated or downloaded on first use."""
    if settings.classes:
        names = Dataset(Path(os.devnull), [])
        names.classes = sorted({*map(plain_name, settings.classes)})
        return names
    if settings.name == "imagenet16":
        return read_imagenet16(settings.root)
    if settings.root is not None:
        root = settings.root
    elif settings.name == "demo" or settings.name in BUILDERS:
        root = demo_root() if settings.name == "demo" else fetch(settings.name)
    else:
        raise UserError("no data: give --data.root, a folder of <domain>/<class>/ images or a CSV")
    dataset = find_dataset(root, read_lists=settings.split == "auto", columns=settings.columns)
    dataset.warnings += lookalikes(dataset)
    dataset.benchmark |= settings.name is not None and root.is_dir()
    return dataset


def fetch(name: str, folder: Path | None = None, files: Sequence[Path] = ()) -> Path:
    """Return the folder of a dataset, made from local `files` or else by download. It appears whole or not at all."""
    if not files and name not in BUILDERS:
        raise UserError(f"no download for {name!r}; choose from {', '.join(BUILDERS)}, or give a file with --from")
    if missing := [file for file in files if not file.is_file()]:
        raise UserError(f"{missing[0]}: no such file")
    folder = folder or cache_home() / "datasets" / name
    downloads = cache_home() / "downloads" / name
    downloads.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{downloads}.lock"):
        if not folder.exists() or not any(folder.iterdir()):
            with atomic(folder) as partial:
                partial.mkdir()
                BUILDERS.get(name, _unpack_all)(partial, files, downloads)
            shutil.rmtree(downloads)
        elif files:
            raise UserError(f"{folder} is not empty: choose another folder with --out")
    return folder


def _unpack_all(folder: Path, files: Sequence[Path], downloads: Path) -> None:
    for file in files:
        unpack(file, folder)


def _pacs(folder: Path, files: Sequence[Path], downloads: Path) -> None:
    """Unpack PACS. Archives are taken as they are, and the Parquet file gets the split lists that it lacks."""
    files = files or _from_hub(PACS, downloads, PACS_REVISION, PACS_SHA256)
    for file in files:
        unpack(file, folder / "kfold" if file.suffix == ".parquet" else folder, PACS_CLASSES)
    if any(file.suffix == ".parquet" for file in files) and not (folder / "splits").exists():
        (folder / "splits").mkdir()
        for name, sha256 in PACS_LIST_SHA256.items():
            shutil.copy(download(f"{GITHUB}/{PACS_LISTS}/{name}", downloads / name, sha256), folder / "splits")


def _office_home(folder: Path, files: Sequence[Path], downloads: Path) -> None:
    _unpack_all(folder, files or _from_hub(OFFICE_HOME, downloads), downloads)


def _from_hub(repository: str, downloads: Path, revision: str = "main", sha256: str | None = None) -> list[Path]:
    """Download the Parquet files of a Hugging Face dataset's train split, checked against `sha256` or the hub's."""
    from huggingface_hub import HfApi

    hub = HfApi()
    files = []
    where: dict[str, Any] = {"repo_type": "dataset", "revision": revision}
    try:
        entry: Any
        for entry in hub.list_repo_tree(repository, "data", **where):
            if Path(entry.path).match("train*.parquet"):
                files.append(file := Path(hub.hf_hub_download(repository, entry.path, local_dir=downloads, **where)))
                if (wanted := sha256 or (entry.lfs and entry.lfs.sha256)) and file_sha256(file) != wanted:
                    file.unlink()
                    raise OSError(f"the SHA-256 of {entry.path} is not {wanted}")
        if not files:
            raise OSError("it lists no Parquet files")
    except Exception as error:  # the hub's client raises its own, its HTTP library's and the system's errors
        raise UserError(
            f"cannot download {hub.endpoint}/datasets/{repository} ({first_line(error)}). "
            "Fetch its Parquet files by hand, and give them to `sagnet-rp data download` with --from"
        ) from None
    return files


def _cue_conflict(folder: Path, files: Sequence[Path], downloads: Path) -> None:
    """Unpack the stimuli, and nothing else of the study's repository."""
    archives = files or [download(f"{GITHUB}/{STIMULI_ARCHIVE}", downloads / "texture-vs-shape.zip")]
    with TemporaryDirectory(dir=downloads) as scratch:
        try:
            _unpack_all(Path(scratch), archives, downloads)
        except UserError as error:
            if files:
                raise
            archives[0].unlink()  # it has no known checksum, so this is where a corrupt reply shows
            raise UserError(f"{error}. Fetch {GITHUB}/{STIMULI_ARCHIVE} by hand and save it under that name") from None
        shutil.copytree(next(Path(scratch).rglob(STIMULI_FOLDER), scratch), folder, dirs_exist_ok=True)


BUILDERS: dict[str, Callable[[Path, Sequence[Path], Path], None]] = {
    "pacs": _pacs,
    "office_home": _office_home,
    "cue_conflict": _cue_conflict,
}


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
    """Return the WordNet names of the 1,000 classes, such as `n02691156`, in the order of a classifier's outputs."""
    from timm.data import ImageNetInfo  # takes seconds, which reading the table above should not

    return tuple(ImageNetInfo().label_names())


def category_of_synset() -> dict[str, str]:
    return {synsets()[index]: category for category, indices in CATEGORIES.items() for index in indices}


def read_imagenet16(root: Path | None) -> Dataset:
    """Return the 16 categories of `train/<synset>/*` as one domain. `val/<synset>/*` validates, if it is there."""
    if root is None:
        raise UserError("ImageNet cannot be downloaded: give --data.root, a folder that holds train/<synset>/*")
    if not root.is_dir():
        raise UserError(f"{root}: no such folder")
    train = _samples(root / "train" if (root / "train").is_dir() else root, root)
    if missing := sorted(set(CATEGORIES) - {sample.label for sample in train}):
        raise UserError(f"{root} has no images of {', '.join(missing)} in folders such as train/n02691156")
    roles: dict[Role, list[Sample]] = {"train": train, "val": _samples(root / "val", root)}
    return Dataset(root, train + roles["val"], {DOMAIN: roles} if roles["val"] else {})


def _samples(folder: Path, root: Path) -> list[Sample]:
    return [
        Sample(str(path), DOMAIN, category, key=path.relative_to(root).as_posix())
        for synset, category in sorted(category_of_synset().items())
        if (folder / synset).is_dir()
        for path in find_images(folder / synset)
    ]


def is_at_hand(settings: DataSettings) -> bool:
    """Whether opening the dataset is sure to download nothing."""
    return bool(settings.root) or settings.name == "demo" or (cache_home() / "datasets" / str(settings.name)).is_dir()
