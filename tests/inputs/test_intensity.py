import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from manyfit import InputError, load, save
from manyfit.inputs.intensity import IntensityRange, IntensityScale, SampleType
from manyfit.inputs.pixels import load_intensity_range, load_pixels
from manyfit.parallel import JoblibExecutor
from manyfit.vision import Shape360
from manyfit.vision.collection import read_image_collections

GRAY = np.random.default_rng(0).integers(0, 256, (48, 64), np.uint8)
COLOR = np.dstack([GRAY, GRAY[::-1], GRAY[:, ::-1]])
THERMAL = 30_000 + 2 * GRAY.astype(np.uint16)


def load_scaled_pixels(image):
    return load_pixels(image, IntensityScale.from_image_ranges([load_intensity_range(image)]))


@pytest.mark.parametrize("reference", [GRAY, COLOR], ids=["gray", "color"])
@pytest.mark.parametrize(
    ("dtype", "offset", "gain"),
    [
        ("u2", 30_000, 2),
        ("i2", -1000, 4),
        ("u4", 2**31 - 1000, 9),
        ("f4", 0, 0.013),
        ("f8", -1, 0.01),
    ],
)
def test_tiff_of_any_sample_type_gives_the_8_bit_pixels(tmp_path, reference, dtype, offset, gain):
    values = (offset + gain * reference.astype(float)).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="rgb" if values.ndim == 3 else None)
    assert (load_scaled_pixels(tmp_path / "a.tif") == np.atleast_3d(reference)).all()


def test_planar_16_bit_tiff_is_rejected(tmp_path):
    planes = 4 * COLOR.transpose(2, 0, 1).astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", planes, photometric="rgb", planarconfig="separate")
    with pytest.raises(InputError, match="INTERLEAVE=PIXEL"):
        load_scaled_pixels(tmp_path / "a.tif")


def test_16_bit_color_png_keeps_its_low_byte_except_in_format_1(tmp_path):
    cv2.imwrite(path := str(tmp_path / "a.png"), 4 * COLOR[..., ::-1].astype(np.uint16))
    np.testing.assert_array_equal(load_scaled_pixels(path), COLOR)
    np.testing.assert_array_equal(load_pixels(path, IntensityScale(is_format_1=True)), COLOR // 64)


def test_format_1_scales_by_the_nominal_range():
    pixels = load_pixels(THERMAL, IntensityScale(is_format_1=True))
    np.testing.assert_array_equal(pixels[..., 0], np.rint(THERMAL / 257))


@pytest.mark.parametrize(
    ("dtype", "marker"), [("u2", 0), ("f4", np.nan), ("f4", -9999), ("f4", -3e38)]
)
def test_hot_pixels_and_missing_pixels_do_not_widen_the_range(dtype, marker):
    values = THERMAL.astype(dtype)
    values[:10], values[30, 30] = marker, 60_000
    actual = load_intensity_range(values)
    assert (actual.low, actual.high) == (30_000, 30_510)


@pytest.mark.parametrize("is_fitted", [True, False])
def test_mixed_bit_depths_give_the_same_descriptors(is_fitted):
    images = [GRAY, THERMAL, np.where(GRAY == 255, 1.01, GRAY / 255)]
    features = (Shape360().fit(images) if is_fitted else Shape360()).transform(images)
    assert (features == features[0]).all()


def test_scale_is_learned_from_the_training_images_and_stored(tmp_path):
    images = {"train/a": THERMAL, "train/b": THERMAL + 510, "test/a": THERMAL + 900}
    for name, values in images.items():
        (tmp_path / name).mkdir(parents=True)
        Image.fromarray(values).save(tmp_path / name / "0.png")
    train, test = read_image_collections(tmp_path)
    descriptor = train.extract_descriptor("shape360", test, 0, JoblibExecutor(1))
    save(descriptor.extractor, tmp_path / "model.manyfit")
    loaded = load(tmp_path / "model.manyfit")
    assert loaded.intensity_scale_.ranges == (IntensityRange(SampleType.INT16, 30_000, 31_020),)
    assert "30000 (black) to 31020 (white)" in train.notes[-1]
    pixels = load_pixels(THERMAL + 900, loaded.intensity_scale_)[..., 0]
    assert abs(pixels - np.minimum(225 + GRAY / 2, 255)).max() <= 0.5
    np.testing.assert_array_equal(loaded.transform([THERMAL + 900]), descriptor.test_features)
