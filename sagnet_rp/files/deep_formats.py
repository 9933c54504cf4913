"""The formats that can hold more than 8 bits, each opened as a `DeepFile` by the library that reads it whole."""

import re
import struct
from functools import cache
from importlib.util import find_spec
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image

from sagnet_rp.errors import UserError
from sagnet_rp.files.depth import WHITE, DeepFile
from sagnet_rp.files.dicom import DICOM_START, open_dicom

HEADER = 4096  # bytes
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
CODESTREAM = b"\xff\x4f\xff\x51"
JPEG_2000_STARTS = (CODESTREAM, b"\0\0\0\x0cjP  ")
HEIC_START = re.compile(rb".{4}ftyp(hei[cxms]|hev[cxms]|mif1|msf1)", re.S)
SAFE_LIBHEIF = (1, 23, 1)  # 1.23.0 is reported to run code from a crafted file

GREY_INVERTED, GREY, RGB, YCBCR = 0, 1, 2, 6  # TIFF's photometric interpretations
PILLOW_COMPRESSIONS = (1, 2, 3, 4, 5, 6, 7, 8, 32773, 32946)
NO_DATA_TAG = 42113  # GDAL's


def open_deep(file: BinaryIO) -> DeepFile | None:
    """Open a file by its content. Return None, with the file rewound, if it is Pillow's to read."""
    start = file.read(HEADER)
    file.seek(0)
    if DICOM_START.match(start):
        deep: DeepFile | None = open_dicom(file)
    elif start.startswith(TIFF_STARTS):
        deep = _tiff(file)
    elif start.startswith(b"\x89PNG"):
        deep = _png(file, start)
    elif start.startswith(JPEG_2000_STARTS):
        deep = _jpeg_2000(file.read())
    elif start[:2] in (b"P2", b"P3", b"P5", b"P6"):
        deep = _netpbm(file)
    elif start[4:8] == b"ftyp" and b"av1C" in start:
        deep = _avif(file, start)
    elif HEIC_START.match(start):
        deep = _heic(file)
    else:
        deep = None
    file.seek(0)
    return deep


def _png(file: BinaryIO, start: bytes) -> DeepFile | None:
    """Open a PNG of 16 bits. Pillow reads the plain grey ones whole."""
    bits, colour_type = start[24:25], start[25:26]
    if bits != b"\x10" or colour_type == b"\0":
        return None
    from imagecodecs import png_decode

    content = file.read()
    return DeepFile(struct.unpack(">II", start[16:24]), lambda: png_decode(content))


def _jpeg_2000(content: bytes) -> DeepFile | None:
    """Open a JPEG 2000 above 8 bits. Its codestream begins with its extent, and each channel's sign and depth."""
    from imagecodecs import jpeg2k_decode

    header = content.index(CODESTREAM)
    right, bottom, left, top = struct.unpack_from(">4I", content, header + 8)
    is_signed, bits_less_one = divmod(content[header + 42], 128)
    if bits_less_one < 8:
        return None
    white = 2 ** (bits_less_one + 1 - is_signed) - 1
    return DeepFile((right - left, bottom - top), lambda: jpeg2k_decode(content), white)


def open_deep_jpeg(content: bytes, frame: int) -> DeepFile:
    """Open a JPEG of 12 or 16 bits. `frame` is where the fields of its frame header begin."""
    from imagecodecs import jpeg8_decode

    bits, height, width = struct.unpack_from(">BHH", content, frame)
    return DeepFile((width, height), lambda: jpeg8_decode(content), 2**bits - 1)


def _netpbm(file: BinaryIO) -> DeepFile | None:
    from netpbmfile import NetpbmFile

    image = NetpbmFile(file)
    return DeepFile((image.width, image.height), image.asarray, image.maxval) if image.maxval > 255 else None


def _avif(file: BinaryIO, start: bytes) -> DeepFile | None:
    """Open an AVIF of 10 or 12 bits, which two flags of its `av1C` box tell."""
    flags = start[start.index(b"av1C") + 6]
    if not flags & 0x40:
        return None
    from imagecodecs import avif_decode

    content = file.read()
    return DeepFile(Image.open(file).size, lambda: avif_decode(content, 0), 4095 if flags & 0x20 else 1023)


def _heic(file: BinaryIO) -> DeepFile | None:
    """Open a HEIC above 8 bits, and let Pillow read the others."""
    image = _pillow_heif().open_heif(file, convert_hdr_to_8bit=False, hdr_to_16bit=False)
    if image.info["bit_depth"] <= 8:
        return None
    white = 2 ** image.info["bit_depth"] - 1
    return DeepFile(image.size, lambda: np.asarray(image), white, profile=image.info.get("icc_profile"))


@cache
def _pillow_heif() -> Any:
    advice = "pip install --upgrade 'sagnet-rp[heic]'"
    if not find_spec("pillow_heif"):
        raise UserError(f"it is a HEIC image, which needs an extra: {advice}")
    import pillow_heif

    version = pillow_heif.libheif_version()
    if tuple(map(int, re.findall(r"\d+", version))) < SAFE_LIBHEIF:
        raise UserError(f"it is a HEIC image, and the installed libheif {version} is not safe to read it: {advice}")
    pillow_heif.register_heif_opener()
    return pillow_heif


def _tiff(file: BinaryIO) -> DeepFile | None:
    """Open a TIFF that is deep, has gaps, or has a compression that Pillow lacks. Any stack of pages is refused."""
    import tifffile

    try:
        tiff: Any = tifffile.TiffFile(file)
        page = tiff.pages.first
        full_size = [other for other in tiff.pages if not other.is_reduced and _extent(other) == _extent(page)]
        masks = [other for other in full_size if other.is_mask]
        pages = max(page.imagedepth, sum(other.shape == page.shape and not other.is_mask for other in full_size))
    except Exception:  # damage that Pillow may get past, or will name
        return None
    if pages > 1:
        raise UserError(f"it is a stack of {pages} pages; save the one to classify, or each, as a file of its own")

    bits, no_data = int(np.max(page.bitspersample)), page.tags.valueof(NO_DATA_TAG)
    has_gaps = bits >= 8 and (masks or no_data is not None)
    is_pillows = bits <= 8 and not has_gaps and page.compression in PILLOW_COMPRESSIONS
    decodes_to_rgb = page.photometric == RGB or (page.photometric == YCBCR and page.compression != 1)
    if is_pillows or not (decodes_to_rgb or page.photometric in (GREY, GREY_INVERTED)):
        return None
    colours, has_alpha = 3 if decodes_to_rgb else 1, any(page.extrasamples[:1])
    if colours == 1 and page.samplesperpixel > 1 + has_alpha:
        raise UserError(f"it is a stack of {page.samplesperpixel} channels; save it as grey or as RGB")

    def decode() -> np.ndarray:
        values = page.asarray()
        values = np.moveaxis(values, page.axes.index("S"), -1) if "S" in page.axes else values[..., None]
        values = values[..., : colours + has_alpha]
        if not has_gaps:
            return values
        gaps = _gaps(values[..., :colours], no_data, masks)
        return np.ma.array(values, mask=np.broadcast_to(gaps[..., None], values.shape))

    return DeepFile(
        _extent(page),
        decode,
        white=1 if page.dtype.kind == "f" else min(WHITE, 2**bits - 1),
        orientation=int(page.tags.valueof(ExifTags.Base.Orientation, 1)),
        white_is_zero=page.photometric == GREY_INVERTED,
        premultiplied=page.extrasamples[:1] == (1,),
        profile=page.iccprofile,
    )


def _extent(page: Any) -> tuple[int, int]:
    return page.imagewidth, page.imagelength


def _gaps(values: np.ndarray, no_data: str | None, masks: list[Any]) -> np.ndarray:
    """Return `(H, W)`, true where a GeoTIFF declares that it has no data: by a value in every band, or by a mask."""
    gaps = np.zeros(values.shape[:2], bool)
    if no_data is not None:
        gaps |= np.isclose(values, float(no_data), rtol=1e-6, atol=0, equal_nan=True).all(-1)
    if masks:
        gaps |= masks[0].asarray() == 0
    return gaps
