"""Decoding images to upright 8-bit RGB pixels.

Decoding has two steps, because the intensity scale is learned between them. `load_raster` returns
either final 8-bit pixels or the full-size samples of a high-bit-depth image, and `convert_raster`
turns the latter into pixels.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from manyfit.errors import InputError
from manyfit.inputs.deep_color import decode_deep_color, read_deep_color_header
from manyfit.inputs.intensity import IntensityRange, IntensityScale, measure_intensity_range
from manyfit.inputs.small_jpeg import decode_small_jpeg

Pixels = NDArray[np.uint8]  # (height, width, 3)
type ImageSize = tuple[int, int]  # width, height

MAX_SIDE = 320  # pixels: no descriptor uses a higher resolution
MAX_PIXEL_COUNT = 120_000_000
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM", "AVIF")

_JPEG_SIGNATURE = b"\xff\xd8\xff"
_TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height
_TIFF_UNSIGNED = (1,)  # a value of the SampleFormat tag
_LARGE_PIXEL_COUNT = 8_000_000
_large_image_semaphore = threading.Semaphore(2)  # memory must not grow with the number of cores


def load_pixels(image: Any, scale: IntensityScale) -> Pixels:
    """Return the pixels of `image`, at most `MAX_SIDE` on a side.

    `image` is a path, a file's bytes, a Pillow image, or a grayscale, RGB or RGBA array.
    """
    return convert_raster(load_raster(image, full_depth=not scale.is_format_1), scale)


def load_raster(image: Any, *, full_depth: bool = True) -> NDArray:
    """Return the `decode_raster` of any image that `load_pixels` accepts."""
    if isinstance(image, bytes | str | os.PathLike):
        with _open_source(image) as file:
            return decode_raster(file, full_depth=full_depth)
    if isinstance(image, Image.Image):
        return _extract_raster(ImageOps.exif_transpose(image), downsample=True)
    array = np.asarray(image)
    is_image = array.ndim >= 2 and array.shape[2:] in ((), (1,), (3,), (4,))
    if not is_image or not array.size or array.dtype.kind not in "biuf":
        raise InputError(
            f"an array of shape {array.shape} and type {array.dtype} is not an image; pass a list "
            "of paths, Pillow images, or arrays shaped (height, width) or (height, width, 3)"
        )
    array = array[..., 0] if array.shape[2:] == (1,) else array
    if array.dtype != np.uint8:
        return array
    if array.shape[2:] == (3,) and max(array.shape) <= MAX_SIDE:
        return np.ascontiguousarray(array)
    return _convert_to_rgb(Image.fromarray(array), downsample=True)


def load_intensity_range(image: Any) -> IntensityRange | None:
    """Return the intensity range of `image`. An 8-bit image gives None, and is not decoded."""
    if isinstance(image, bytes | str | os.PathLike):
        with _open_source(image) as file:
            if not _is_high_bit_depth_file(file):
                return None
            return measure_intensity_range(decode_raster(file))
    if isinstance(image, Image.Image) and not _has_high_bit_depth(image):
        return None
    if getattr(image, "dtype", None) == np.uint8:
        return None
    return measure_intensity_range(load_raster(image))


def decode_raster(
    file: BinaryIO, *, full_size: ImageSize | None = None, full_depth: bool = True
) -> NDArray:
    """Decode the first frame of `file`, and apply its EXIF orientation.

    Parameters
    ----------
    file : binary file
    full_size : (int, int), optional
        The width and height that annotations refer to. The image is then not downsampled, and
        is not rotated if only its stored pixels have this size.
    full_depth : bool
        If False, keep only the high byte of 16-bit color.

    Returns
    -------
    ndarray
        `Pixels` for an 8-bit image. Otherwise the samples at full size, in their own type.
    """
    with _translate_decoder_errors():
        if (pixels := decode_small_jpeg(file, MAX_SIDE)) is not None:
            return pixels
        if full_depth and (header := read_deep_color_header(file)):
            _check_pixel_count(header.size)
            with _limit_memory(header.size):
                return decode_deep_color(file, header)
        with _open_image(file) as image:
            if full_size is None:  # a JPEG can be decoded at 1/2, 1/4 or 1/8 of its size
                image.draft(None, _compute_downsampled_size(image.size))
            with _limit_memory(image.size):
                image.load()
                with suppress(Exception):  # cameras write invalid EXIF data around valid pixels
                    if not (full_size and _is_transposed(image)) or image.size == full_size[::-1]:
                        ImageOps.exif_transpose(image, in_place=True)
                return _extract_raster(image, downsample=full_size is None)


def convert_raster(raster: NDArray, scale: IntensityScale, *, downsample: bool = True) -> Pixels:
    """Convert the result of `load_raster` or `decode_raster` to pixels."""
    if raster.dtype == np.uint8:
        return raster
    with _limit_memory((raster.shape[1], raster.shape[0])):
        return _convert_to_rgb(Image.fromarray(scale.convert_to_uint8(raster)), downsample)


def read_image_size(path: Path, expected_size: ImageSize) -> ImageSize:
    """Return the size in a file's header, or `expected_size` if the EXIF orientation gives that."""
    with _open_source(path) as file, _translate_decoder_errors():
        if header := read_deep_color_header(file):
            return header.size
        with _open_image(file) as image:
            is_swapped = expected_size != image.size == expected_size[::-1]
            return expected_size if is_swapped and _is_transposed(image) else image.size


@contextmanager
def _open_source(source: bytes | str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a file's bytes or a path. Errors inside the block name the path."""
    if isinstance(source, bytes):
        yield BytesIO(source)
        return
    try:
        with Path(source).open("rb") as file:
            yield file
    except (InputError, OSError) as error:
        raise InputError(f"{source}: {getattr(error, 'strerror', None) or error}") from None


@contextmanager
def _translate_decoder_errors() -> Iterator[None]:
    """Raise an `InputError` that gives the cause. The caller adds the file name."""
    try:
        yield
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(f"exceeds the limit of {MAX_PIXEL_COUNT // 10**6} megapixels") from None
    except UnidentifiedImageError:
        raise InputError("not a JPEG, PNG, TIFF, WebP, BMP, GIF, PNM or AVIF image") from None
    except Exception as error:  # decoders raise arbitrary exception types on corrupt files
        raise InputError(getattr(error, "strerror", None) or f"corrupt ({error})") from None


@contextmanager
def _open_image(file: BinaryIO) -> Iterator[Image.Image]:
    with Image.open(file, formats=FORMATS) as image:
        _check_pixel_count(image.size)
        yield image


def _check_pixel_count(size: ImageSize) -> None:
    if size[0] * size[1] > MAX_PIXEL_COUNT:
        raise Image.DecompressionBombError


def _limit_memory(size: ImageSize) -> AbstractContextManager[Any]:
    return _large_image_semaphore if size[0] * size[1] > _LARGE_PIXEL_COUNT else nullcontext()


def _is_high_bit_depth_file(file: BinaryIO) -> bool:
    if file.read(len(_JPEG_SIGNATURE)) == _JPEG_SIGNATURE:  # spares parsing the commonest format
        return False
    with _translate_decoder_errors():
        if read_deep_color_header(file):
            return True
        with _open_image(file) as image:
            return _has_high_bit_depth(image)


def _has_high_bit_depth(image: Image.Image) -> bool:
    return image.mode[0] in "IF"  # the modes I, I;16, I;16B, I;16L, I;16N and F


def _is_transposed(image: Image.Image) -> bool:
    return image.getexif().get(ExifTags.Base.Orientation) in _TRANSPOSING_ORIENTATIONS


def _compute_downsampled_size(size: ImageSize) -> ImageSize:
    factor = min(1, MAX_SIDE / max(size))
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))


def _extract_raster(image: Image.Image, downsample: bool) -> NDArray:
    if not _has_high_bit_depth(image):
        return _convert_to_rgb(image, downsample)
    if image.mode == "I" and image.format == "TIFF":  # Pillow's only 32-bit mode is signed
        sample_format = image.getexif().get(ExifTags.Base.SampleFormat, _TIFF_UNSIGNED)
        if np.array_equal(np.ravel(sample_format), _TIFF_UNSIGNED):
            return np.asarray(image).view(np.uint32)
    return np.asarray(image)


def _convert_to_rgb(image: Image.Image, downsample: bool) -> Pixels:
    """Convert an image of any 8-bit mode. Transparent pixels are composited over white."""
    size = _compute_downsampled_size(image.size) if downsample else image.size
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    if image.mode != mode:
        image = image.convert(mode)
    if size != image.size:
        image = image.resize(size, Image.Resampling.HAMMING, reducing_gap=2)
    if mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", size, "white"), image)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
