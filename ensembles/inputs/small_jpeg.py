"""Decoding with OpenCV the JPEG files that need neither rotation nor downsampling.

Both libraries call libjpeg-turbo and give the same pixels. But for a small image, Pillow's header
parsing and its conversion to an array take as long as decoding, and hold the GIL.
"""

import struct
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray
lazy import cv2

_MAX_FILE_BYTES = 100_000
_START_OF_IMAGE = b"\xff\xd8"
_BASELINE_FRAME, _START_OF_SCAN = 0xFFC0, 0xFFDA
_APP1 = 0xFFE1  # EXIF or XMP, which may give an orientation
# Huffman and quantization tables, the restart interval, comments, and the other APPn segments.
_SKIPPED_MARKERS = {0xFFC4, 0xFFDB, 0xFFDD, 0xFFFE, *range(0xFFE0, 0xFFF0)} - {_APP1}


def decode_small_jpeg(file: BinaryIO, max_side: int) -> NDArray[np.uint8] | None:
    """Return the RGB pixels of a baseline JPEG file, or None if it is not small and plain."""
    file.seek(0)
    if file.read(2) != _START_OF_IMAGE:
        return None
    content = _START_OF_IMAGE + file.read(_MAX_FILE_BYTES)
    if len(content) > _MAX_FILE_BYTES or not _has_plain_header(content, max_side):
        return None
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR_RGB)
    if pixels is None:
        return None
    pixels.flags.writeable = False  # like Pillow's arrays, so that kernels are compiled only once
    return np.asarray(pixels, np.uint8)


def _has_plain_header(content: bytes, max_side: int) -> bool:
    """Return whether the image is 8-bit grayscale or color, within `max_side`, without APP1."""
    offset = len(_START_OF_IMAGE)
    while offset + 10 <= len(content):
        marker, length, *frame = struct.unpack_from(">HHBHHB", content, offset)
        if marker == _BASELINE_FRAME:
            bit_depth, height, width, channel_count = frame
            if bit_depth != 8 or max(height, width) > max_side or channel_count not in (1, 3):
                return False
        elif marker not in _SKIPPED_MARKERS:
            return marker == _START_OF_SCAN
        offset += 2 + length
    return False
