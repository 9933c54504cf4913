"""Reads `<domain>/<class>/*` folders as SagNet, Dassl, DomainBed and Office-31 lay them out, or a CSV."""

import re
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from sagnet_rp.datasets.dataset import ONLY_DOMAIN, Dataset, Role, Sample, plain_name, role_of, with_patients
from sagnet_rp.datasets.index import read_csv_index
from sagnet_rp.datasets.lists import apply_split_lists
from sagnet_rp.errors import UserError, first_few
from sagnet_rp.files.text import canonical
from sagnet_rp.files.walk import SUFFIXES, find_masks, is_image, is_junk, passed_over, real_path, subfolders, walk
from sagnet_rp.settings.data import Columns

WRAPPERS = ("images", "kfold")  # folders that only hold the domains
INNER_WRAPPERS = ("images", "image", "imgs", "img", "jpegimages", "data")  # and those that only hold the classes
LISTS = "splits"
UNION = "full"  # VLCS repeats train and crossval under this name
IMAGE_NAME = re.compile("|".join(map(re.escape, SUFFIXES)).encode(), re.IGNORECASE)


def find_dataset(root: Path, read_lists: bool = True, columns: Columns | None = None) -> Dataset:
    """Return the dataset at `root`. Its split lists, if it has any, are read and checked against the folders."""
    if not root.exists():
        raise UserError(f"{root}: no such folder or file")
    if root.is_file():
        return read_csv_index(root, columns or Columns())

    images = _domains_folder(root)
    reader = _Reader(images)
    parts = _top_splits(images)
    homes = {folder: folder for folder in parts} if parts else _class_homes(subfolders(images))
    for folder, home in homes.items():
        reader.read_split(folder, parts[folder]) if parts else reader.read_domain(folder, home)
    # `<name>/images/*` could hold a site's unlabelled images. Beside `<name>/masks`, public sets mean a class by it.
    are_only_wrappers = all(sample.label.lower() in INNER_WRAPPERS for sample in reader.samples)
    if not reader.samples or (are_only_wrappers and not parts and find_masks(images)):
        homes = {}
        reader = _Reader(images)
        reader.read_flat()
    flat = {sample.domain for sample in reader.samples} == {ONLY_DOMAIN}
    if not reader.samples:
        raise UserError(f"{root}: found no images laid out as <domain>/<class>/*")

    dataset = Dataset(root, sorted(reader.samples, key=lambda sample: sample.key), reader.official)
    levels = " and ".join(str(images / level) for level in sorted(reader.levels))
    dataset.layout = f"{levels}: {dataset.summary('no level' if flat else '<domain>', '<class>')}"
    lists = _lists_folder(images)
    used = apply_split_lists(lists, dataset) if lists and read_lists else []
    dataset.benchmark = bool(used)
    around = {root, images, *(above for above in images.parents if above.is_relative_to(root)), *homes}
    beside = {folder for place in (root, images) for folder in subfolders(place) if "list" in folder.name.lower()}
    dataset.warnings += [
        *reader.warnings(),
        *passed_over(images),
        *loose_images({images, *homes, *homes.values(), *reader.class_homes}),
        *unused_lists(around | beside | ({lists} if lists and read_lists else set()), used),
    ]
    return dataset


def _domains_folder(folder: Path) -> Path:
    """Return the folder of the domains, below any that wrap them, such as `images/kfold` or an archive's own."""
    children = [child for child in subfolders(folder) if child.name != LISTS]
    for child in children:
        wraps = child.name in WRAPPERS or len(children) == 1
        if wraps and not _role_folders(child) and _holds_domains(child):
            return _domains_folder(child)
    return folder


def _top_splits(images: Path) -> dict[Path, Role]:
    """Return the folders such as `train` and `test` that lie where domains would, and hold classes or domains."""
    folders = [folder for folder in subfolders(images) if any(map(_holds_images, subfolders(folder)))]
    parts = {folder: role for folder in folders if (role := role_of(folder.name))}
    if len({*parts.values()}) < min(2, len(folders)) or "train" not in parts.values():
        return {}
    if others := [folder.name for folder in folders if folder not in parts and folder.name.lower() != UNION]:
        raise UserError(
            f"{images} has the folders of a split ({first_few([folder.name for folder in parts])}) beside others "
            f"({first_few(others)}). Move the split into a folder named for its domain, or rename its folders"
        )
    return parts


def _holds_domains(folder: Path) -> bool:
    inner = [child for child in subfolders(folder) if child.name != LISTS]
    return 2 * sum(bool(subfolders(child)) for child in inner) > len(inner)


def _lists_folder(folder: Path) -> Path | None:
    if (folder / LISTS).is_dir():
        return folder / LISTS
    return _lists_folder(folder.absolute().parent) if folder.absolute().name in WRAPPERS else None


def _class_homes(domains: list[Path]) -> dict[Path, Path]:
    """Return where each domain keeps its classes: in itself or, as in `amazon/images/bike`, in its one subfolder.

    That folder has a name such as `images`, or the same name in every domain, which could only make a single class.
    """
    first_two = {domain: [*islice(filter(_holds_images, subfolders(domain)), 2)] for domain in domains}
    filled = {domain: inner for domain, inner in first_two.items() if inner}
    alike = len(filled) > 1 and len({folder.name for inner in filled.values() for folder in inner}) == 1
    homes = {domain: domain for domain in domains}
    for domain, (first, *others) in filled.items():
        wraps = first.name.lower() in INNER_WRAPPERS or (alike and not role_of(first.name))
        if wraps and not others and any(map(_holds_images, subfolders(first))):
            homes[domain] = first
    return homes


def _holds_images(folder: Path) -> bool:
    return any(images for _, images in walk(folder))


def _role_folders(domain: Path) -> dict[Path, Role]:
    """Return the `train`, `val` and `test` folders of classes. A class that is called `train` is none of them."""
    folders = {folder.name.lower(): folder for folder in subfolders(domain) if folder.name.lower() != UNION}
    roles = {folder: role for name, folder in folders.items() if (role := role_of(name))}
    return roles if len(roles) == len(folders) and any(map(subfolders, roles)) else {}


class _Reader:
    """Gathers the samples below the folder of domains, and what it notices on the way."""

    def __init__(self, images: Path) -> None:
        self.images = images
        self.samples: list[Sample] = []
        self.official: dict[str, dict[Role, list[Sample]]] = {}
        self.levels: set[Path] = set()
        self.class_homes: set[Path] = set()
        self.seen: dict[Path, tuple[Path, str]] = {}
        self.twice: list[str] = []
        self.deeper: list[Sample] = []

    def read_domain(self, domain: Path, home: Path) -> None:
        name = plain_name(domain.name)
        level = "<domain>" / home.relative_to(domain)
        before = len(self.samples)
        if parts := _role_folders(home):
            for folder, role in parts.items():
                self.official.setdefault(name, {}).setdefault(role, []).extend(self._read_classes(folder, name))
            level /= "<split>"
        else:
            self._read_classes(home, name)
        if len(self.samples) > before:
            self.levels.add(level / "<class>")

    def read_split(self, folder: Path, role: Role) -> None:
        has_domains = _holds_domains(folder)
        for home in subfolders(folder) if has_domains else [folder]:
            name = plain_name(home.name) if has_domains else ONLY_DOMAIN
            self.official.setdefault(name, {}).setdefault(role, []).extend(self._read_classes(home, name))
        self.levels.add(Path("<split>", "<domain>" if has_domains else "", "<class>"))

    def read_flat(self) -> None:
        self._read_classes(self.images, ONLY_DOMAIN)
        self.levels.add(Path("<class>"))

    def _read_classes(self, home: Path, domain: str) -> list[Sample]:
        depth = len(self.images.parts)
        samples = []
        self.class_homes.add(home)
        for class_folder in subfolders(home):
            label = plain_name(class_folder.name)
            for folder, paths in walk(class_folder):
                found = [Sample(str(path), domain, label, canonical("/".join(path.parts[depth:]))) for path in paths]
                found = with_patients(found)
                if found:
                    self._note_place(folder, label)
                samples += found
                is_deeper = folder != class_folder and folder.name.lower() not in INNER_WRAPPERS
                self.deeper += found if is_deeper else []
        self.samples += samples
        return sorted(samples, key=lambda sample: sample.key)

    def _note_place(self, folder: Path, label: str) -> None:
        first, first_label = self.seen.setdefault(real_path(folder), (folder, label))
        if first_label != label:
            raise UserError(f"{first} and {folder} are one folder, so its images would have two labels: drop the link")
        if first != folder:
            self.twice.append(f"{first} and {folder}")

    def warnings(self) -> list[str]:
        found = [f"One folder is read twice, through a link: {first_few(self.twice, 2)}"] if self.twice else []
        if 2 * len(self.deeper) > len(self.samples):
            sample = min(self.deeper)
            found.append(
                f"Most images lie deeper than their class's folder: {sample.key} counts as {sample.label!r} in the "
                f"domain {sample.domain!r}. If that is wrong, give another data.root, or list the images in a CSV"
            )
        return found


def loose_images(folders: Collection[Path]) -> Iterator[str]:
    """Yield warnings of the images that lie directly in these folders, and so in no class, and of dead links."""
    entries = _entries(folders)
    if loose := [path for path in entries if is_image(path) and path.is_file()]:
        yield f"In no class's folder, and so left out: {first_few(loose, 3)}"
    if dangling := [path for path in entries if path.is_symlink() and not path.exists()]:
        yield f"These links lead nowhere: {first_few(dangling)}"


def unused_lists(folders: Collection[Path], used: Collection[Path]) -> Iterator[str]:
    read = {path.absolute() for path in used}
    if lists := [path for path in _entries(folders) if path.absolute() not in read and _lists_images(path)]:
        yield (
            f"These lists of images are not used: {first_few(lists, 12)}. A split is read from "
            "splits/<domain>_<train|val|test>.txt, and a CSV when it is given as data.root"
        )


def _entries(folders: Collection[Path]) -> list[Path]:
    return sorted({path for folder in folders for path in folder.iterdir() if not is_junk(path.name)})


def _lists_images(path: Path) -> bool:
    if path.suffix.lower() not in (".txt", ".csv", ".tsv", ".lst", ".list", ".json"):
        return False
    try:
        with path.open("rb") as file:
            return bool(IMAGE_NAME.search(file.read(4096)))
    except OSError:
        return False
