"""Reads `<domain>/<class>/*` folders as SagNet, Dassl and DomainBed lay them out, or a CSV."""

from pathlib import Path

from sagnet_rp.data.csv_index import read_csv_index
from sagnet_rp.data.dataset import ROLES, Dataset, Role, Sample, canonical
from sagnet_rp.data.images import find_images, is_junk
from sagnet_rp.data.split_lists import read_split_lists
from sagnet_rp.errors import UserError

WRAPPERS = ("images", "kfold")  # folders that only hold the domains
LISTS = "splits"
UNION = "full"  # VLCS repeats train and crossval under this name


def find_dataset(root: Path, read_lists: bool = True) -> Dataset:
    """The dataset at `root`. Its split lists, if it has any, are read and checked against the folders."""
    if not root.exists():
        raise UserError(f"{root}: no such folder or file")
    if root.is_file():
        return read_csv_index(root)

    images = _domains_folder(root)
    samples: list[Sample] = []
    official: dict[str, dict[Role, list[Sample]]] = {}
    for domain in _subfolders(images):
        if parts := _role_folders(domain):
            roles = {role: _samples(folder, domain, images) for role, folder in parts.items()}
            official[canonical(domain.name)] = roles
            samples += [sample for members in roles.values() for sample in members]
        else:
            samples += _samples(domain, domain, images)
    if not samples:
        raise UserError(f"{root}: found no pictures laid out as <domain>/<class>/*")

    dataset = Dataset(root, sorted(samples, key=lambda sample: sample.key), official)
    if read_lists and (lists := _lists_folder(images)):
        dataset.official |= read_split_lists(lists, dataset)
    return dataset


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not is_junk(path.name) and path.is_dir())


def _domains_folder(folder: Path) -> Path:
    """Step through folders that wrap the domains, such as `images/kfold`, or an archive's one top folder."""
    children = [child for child in _subfolders(folder) if child.name != LISTS]
    for child in children:
        wraps = child.name in WRAPPERS or len(children) == 1
        if wraps and not _role_folders(child) and _holds_domains(child):
            return _domains_folder(child)
    return folder


def _holds_domains(folder: Path) -> bool:
    inner = [child for child in _subfolders(folder) if child.name != LISTS]
    return 2 * sum(bool(_subfolders(child)) for child in inner) > len(inner)


def _lists_folder(folder: Path) -> Path | None:
    if (folder / LISTS).is_dir():
        return folder / LISTS
    return _lists_folder(folder.absolute().parent) if folder.absolute().name in WRAPPERS else None


def _role_folders(domain: Path) -> dict[Role, Path]:
    """`train`, `val` and `test` folders of classes. A class that happens to be called `train` is none."""
    folders = {folder.name.lower(): folder for folder in _subfolders(domain) if folder.name.lower() != UNION}
    if all(name in ROLES for name in folders) and any(map(_subfolders, folders.values())):
        return {ROLES[name]: folder for name, folder in folders.items()}
    return {}


def _samples(folder: Path, domain: Path, images: Path) -> list[Sample]:
    name, depth, samples = canonical(domain.name), len(images.parts), []
    for class_folder in _subfolders(folder):
        label = canonical(class_folder.name)
        for path in find_images(class_folder):
            samples.append(Sample(str(path), name, label, key=canonical("/".join(path.parts[depth:]))))
    return sorted(samples, key=lambda sample: sample.key)
