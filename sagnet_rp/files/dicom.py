"""Single-frame DICOM files, through pydicom: their pixels, and the patient whom they show."""

import re
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import BinaryIO

import numpy as np

from sagnet_rp.errors import UserError
from sagnet_rp.files.cache import survey
from sagnet_rp.files.depth import DeepFile, ValueRange

DICOM_START = re.compile(rb".{128}DICM", re.S)
DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")


def is_dicom(path: Path) -> bool:
    """Whether this is a DICOM image. Scanners often name them with no suffix, or with numbers and dots."""
    suffix = path.suffix.lower()
    if suffix in DICOM_SUFFIXES:
        return True
    if (not suffix or suffix[1:].isdigit()) and path.name != "DICOMDIR" and path.is_file():
        with suppress(OSError), path.open("rb") as file:
            return bool(DICOM_START.match(file.read(132)))
    return False


def open_dicom(file: BinaryIO) -> DeepFile:
    """Open an image with its values in the modality's own units, such as a CT's Hounsfield units."""
    if not find_spec("pydicom"):
        raise UserError("it is a DICOM file, which needs an extra: pip install 'sagnet-rp[dicom]'")
    from pydicom import dcmread
    from pydicom.pixels import apply_color_lut, apply_modality_lut

    dataset = dcmread(file)
    if "Rows" not in dataset:
        raise UserError("it is a DICOM file with no image")
    if (frames := int(dataset.get("NumberOfFrames") or 1)) > 1:
        raise UserError(f"it is a stack of {frames} frames; save the one to classify, or each, as a file of its own")
    size, bits = (dataset.Columns, dataset.Rows), dataset.BitsStored

    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        white = 2 ** dataset.RedPaletteColorLookupTableDescriptor[2] - 1
        return DeepFile(size, lambda: apply_color_lut(dataset.pixel_array, dataset), white, window=(0, white))
    if dataset.SamplesPerPixel > 1:
        return DeepFile(size, lambda: dataset.pixel_array, 2**bits - 1)

    lowest = -(2 ** (bits - 1)) if dataset.PixelRepresentation else 0
    low, high = sorted(map(float, apply_modality_lut(np.array([lowest, lowest + 2**bits - 1]), dataset)))
    window = _window(dataset.get("WindowCenter"), dataset.get("WindowWidth"))
    if window is None and (low, high) != (0, 2**bits - 1):
        window = low, high
    return DeepFile(
        size,
        lambda: apply_modality_lut(dataset.pixel_array, dataset),
        white=2**bits - 1,
        white_is_zero=dataset.PhotometricInterpretation == "MONOCHROME1",
        window=window,
    )


def _window(centres: object, widths: object) -> ValueRange | None:
    """Return black and white of the first window in which the file asks to be shown, if it has one."""
    if centres is None or widths is None:
        return None
    centre, width = (float(np.ravel(np.asarray(values))[0]) for values in (centres, widths))
    return (centre - width / 2, centre + width / 2 - 1) if width > 1 else None


def patients_of(paths: Sequence[str]) -> dict[str, str]:
    """Return the patient's ID for each of these files that is DICOM and names one."""
    files = [path for path in paths if _may_be_dicom(path) and is_dicom(Path(path))]
    if not files or not find_spec("pydicom"):  # reading their pixels names the missing extra
        return {}
    found = survey(files, _patient, "patient", "Reading patients")
    return {path: patient for path, patient in zip(files, found, strict=True) if isinstance(patient, str) and patient}


def _may_be_dicom(path: str) -> bool:
    return not path.lower().endswith((".jpg", ".jpeg", ".png"))  # quicker than making a Path for each of a million


def _patient(path: Path) -> str:
    from pydicom import dcmread

    try:
        return str(dcmread(path, specific_tags=["PatientID"]).get("PatientID") or "").strip()
    except Exception as error:  # pydicom answers damage with errors of every type
        raise UserError(f"{path}: {error}") from None
