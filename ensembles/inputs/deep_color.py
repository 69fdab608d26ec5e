"""Decoding with OpenCV the PNG and TIFF files whose samples Pillow cannot represent.

Pillow has no multichannel mode with more than 8 bits. It keeps only the high byte of 16-bit
color, which leaves 16 levels of a 12-bit image, and it rejects floating-point color.
"""

import struct
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray
lazy import cv2
lazy from PIL import TiffImagePlugin as tiff

from manyfit.errors import InputError

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*")
_BIGTIFF_SIGNATURES = (b"II+\0", b"MM\0+")
_PNG_RGB, _PNG_GRAY_ALPHA, _PNG_RGB_ALPHA = 2, 4, 6  # color types
_TIFF_CMYK, _TIFF_SEPARATE_PLANES, _TIFF_ALPHA_TYPES = 5, 2, {1, 2}


@dataclass(frozen=True)
class DeepColorHeader:
    """What is needed to decode a high-bit-depth color file."""

    size: tuple[int, int]  # width, height
    has_alpha: bool
    is_png: bool = False
    is_planar: bool = False


def read_deep_color_header(file: BinaryIO) -> DeepColorHeader | None:
    """Return the header of `file`, or None if Pillow can decode it without loss."""
    file.seek(0)
    prefix = file.read(26)
    if prefix.startswith(_PNG_SIGNATURE) and len(prefix) == 26:
        width, height, bit_depth, color_type = struct.unpack(">IIBB", prefix[16:])
        if bit_depth == 16 and color_type in (_PNG_RGB, _PNG_GRAY_ALPHA, _PNG_RGB_ALPHA):
            return DeepColorHeader((width, height), color_type != _PNG_RGB, is_png=True)
    elif prefix.startswith(_TIFF_SIGNATURES + _BIGTIFF_SIGNATURES):
        tags = tiff.ImageFileDirectory_v2(prefix[: 8 if prefix[:4] in _TIFF_SIGNATURES else 16])
        file.seek(tags.next)
        tags.load(file)
        bit_depth = max(tags.get(tiff.BITSPERSAMPLE, [1]))
        is_color = tags.get(tiff.SAMPLESPERPIXEL, 1) > 1
        is_cmyk = tags.get(tiff.PHOTOMETRIC_INTERPRETATION) == _TIFF_CMYK
        if bit_depth > (8 if is_color else 32) and not is_cmyk:
            return DeepColorHeader(
                size=(tags[tiff.IMAGEWIDTH], tags[tiff.IMAGELENGTH]),
                has_alpha=bool(_TIFF_ALPHA_TYPES.intersection(tags.get(tiff.EXTRASAMPLES, ()))),
                is_planar=is_color and tags.get(tiff.PLANAR_CONFIGURATION) == _TIFF_SEPARATE_PLANES,
            )
    return None


def decode_deep_color(file: BinaryIO, header: DeepColorHeader) -> NDArray:
    """Return the samples of `file` as grayscale, RGB or RGBA."""
    if header.is_planar:  # OpenCV returns wrong values for these, without an error
        raise InputError(
            "high-bit-depth channels in separate planes are not supported; interleave them, for "
            "example with gdal_translate -co INTERLEAVE=PIXEL"
        )
    file.seek(0)
    # IMREAD_UNCHANGED ignores the EXIF orientation of a PNG file, so only alpha justifies it.
    is_opaque_png = header.is_png and not header.has_alpha
    flags = cv2.IMREAD_COLOR_BGR | cv2.IMREAD_ANYDEPTH if is_opaque_png else cv2.IMREAD_UNCHANGED
    values = cv2.imdecode(np.frombuffer(file.read(), np.uint8), flags)
    if values is None or values.dtype == np.uint8:
        raise InputError("corrupt, or its channels are not grayscale, RGB or RGBA")
    if values.ndim == 2:
        return values
    return values[..., [2, 1, 0, 3] if header.has_alpha else [2, 1, 0]]
