import struct
import zlib
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from manyfit import InputError
from manyfit.inputs.intensity import IntensityScale
from manyfit.inputs.pixels import load_pixels
from manyfit.inputs.small_jpeg import decode_small_jpeg
from manyfit.vision.collection import read_image_collections

GREY = np.add.outer(np.arange(0, 120, 3), np.arange(0, 120, 2)).astype(np.uint8)
PICTURE = Image.fromarray(GREY)


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        ("L", "a.JPG"),
        ("CMYK", "a.jpeg"),
        ("P", "a.png"),
        ("RGBA", "a.png"),
        ("LA", "a.png"),
        ("RGB", "a.webp"),
        ("RGB", "a.BMP"),
        ("CMYK", "a.tif"),
    ],
)
def test_every_mode_and_format_gives_the_same_pixels(tmp_path, mode, name):
    PICTURE.convert(mode).save(tmp_path / name)
    assert (
        np.abs(load_pixels(tmp_path / name, IntensityScale()) - GREY[..., None].astype(int)).mean()
        < 2
    )


@pytest.mark.parametrize("name", ["a.png", "a.tiff"])
def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path, name):
    Image.fromarray(GREY.astype(np.uint16) * 257).save(tmp_path / name)
    np.testing.assert_array_equal(load_pixels(tmp_path / name, IntensityScale())[..., 0], GREY)


def test_a_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown a quarter turn clockwise
    PICTURE.rotate(90, expand=True).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(load_pixels(tmp_path / "a.png", IntensityScale())[..., 0], GREY)


def encode_noise_as_jpeg(mode="RGB", size=(45, 37), **options):
    pixels = np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), np.uint8)
    Image.fromarray(pixels).convert(mode).save(file := BytesIO(), "JPEG", **options)
    return file


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"mode": "L"},
        {"subsampling": 0},
        {"subsampling": 1},
        {"keep_rgb": True},
        {"size": (320, 1)},
    ],
)
def test_opencv_decodes_a_small_jpeg_to_the_same_pixels_as_pillow(options):
    file = encode_noise_as_jpeg(**options)
    expected = np.asarray(Image.open(file).convert("RGB"))
    np.testing.assert_array_equal(decode_small_jpeg(file, max_side=320), expected)


@pytest.mark.parametrize(
    ("options", "expected_shape"),
    [
        ({"xmp": b'<x tiff:Orientation="6"/>'}, (45, 37, 3)),
        ({"size": (400, 20)}, (16, 320, 3)),
        ({"progressive": True}, (37, 45, 3)),
        ({"mode": "CMYK"}, (37, 45, 3)),
    ],
)
def test_other_jpegs_are_left_to_pillow(options, expected_shape):
    file = encode_noise_as_jpeg(**options)
    assert decode_small_jpeg(file, max_side=320) is None
    assert load_pixels(file.getvalue(), IntensityScale()).shape == expected_shape


@pytest.mark.parametrize("length", [2, 100, 900, -30])
def test_a_truncated_small_jpeg_is_rejected_without_output_from_the_decoder(length, capfd):
    with pytest.raises(InputError):
        load_pixels(encode_noise_as_jpeg().getvalue()[:length], IntensityScale())
    assert capfd.readouterr().err == ""


def test_the_store_returns_the_pixels_of_small_and_of_large_images(tmp_path):
    (tmp_path / "a").mkdir()
    for index, size in enumerate([(45, 37), (700, 500)]):
        (tmp_path / f"a/{index}.jpg").write_bytes(encode_noise_as_jpeg(size=size).getvalue())
    images = read_image_collections(tmp_path)[0]
    for index in range(2):
        expected = load_pixels(tmp_path / f"a/{index}.jpg", IntensityScale())
        np.testing.assert_array_equal(images.get_image(index), expected)


def test_a_large_photo_is_shrunk(tmp_path):
    PICTURE.resize((4000, 2000)).save(tmp_path / "a.jpg")
    assert load_pixels(tmp_path / "a.jpg", IntensityScale()).shape == (160, 320, 3)


def write(directory, *names):
    for index, name in enumerate(names):
        (directory / name).parent.mkdir(exist_ok=True)
        Image.fromarray(GREY + index).save(directory / name)


def test_system_files_are_ignored_and_duplicates_share_a_hash(tmp_path):
    write(tmp_path, "chèvre/é.png", "chèvre/b.PNG", "猫/c.png")
    PICTURE.save(tmp_path / "猫/copy.bmp")
    for name in (".DS_Store", "猫/._c.png", "猫/notes.txt"):
        (tmp_path / name).write_text("not an image")
    images = read_image_collections(tmp_path)[0]
    assert images.labels.tolist() == ["chèvre", "chèvre", "猫", "猫"]
    assert images.item_hashes[1] == images.item_hashes[3] and len(set(images.item_hashes)) == 3
    assert "猫/notes.txt" in images.notes[0]


def test_all_unreadable_images_are_reported_including_a_decompression_bomb(tmp_path):
    write(tmp_path, "a/good.png", "a/cut.png", "b/bomb.png")
    (tmp_path / "a/cut.png").write_bytes((tmp_path / "a/cut.png").read_bytes()[:60])
    (tmp_path / "b/empty.jpg").touch()
    bomb = bytearray((tmp_path / "b/bomb.png").read_bytes())
    bomb[16:24] = struct.pack(">II", 30_000, 30_000)
    bomb[29:33] = struct.pack(">I", zlib.crc32(bomb[12:29]))
    (tmp_path / "b/bomb.png").write_bytes(bomb)
    with pytest.raises(InputError, match=r"(?s)3 images.*cut.png.*bomb.png.*megapixels.*empty.jpg"):
        read_image_collections(tmp_path)[0]
