import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from manyfit import InputError
from manyfit.parallel import JoblibExecutor
from manyfit.regions.dataset import read_region_dataset
from manyfit.regions.table import compute_region_table

IMAGES = [{"id": index, "file_name": f"{index}.png", "width": 40, "height": 30} for index in (1, 2)]


def make_square(x, side=10, **fields):
    outline = [x, 0, x + side, 0, x + side, side, x, side]
    return {"image_id": 1, "category_id": 1, "segmentation": [outline]} | fields


def make_coco(*annotations, **fields):
    return {"images": IMAGES, "annotations": list(annotations)} | fields


@pytest.fixture
def read(tmp_path):
    for image in IMAGES:
        Image.new("RGB", (40, 30), (image["id"], 0, 0)).save(tmp_path / image["file_name"])

    def read_files(hypotheses, truth=None):
        (tmp_path / "h.json").write_text(json.dumps(hypotheses))
        (tmp_path / "t.json").write_text(json.dumps(truth))
        return read_region_dataset(tmp_path, tmp_path / "h.json", truth and tmp_path / "t.json")

    return read_files


def compute_frame(regions):
    return compute_region_table(regions, None, JoblibExecutor(1)).frame


def test_rows_keep_the_files_order_and_an_image_without_truth_scores_zero(read):
    actual = make_coco(make_square(0, id=9), make_square(0, id=4, image_id=2), make_square(5, id=7))
    rows = compute_frame(read(actual, make_coco(make_square(0))))[["id", "image", "iou"]]
    assert rows.to_numpy().tolist() == [[9, "1.png", 1], [4, "2.png", 0], [7, "1.png", 50 / 150]]


def test_a_bare_list_takes_the_truths_images_and_is_numbered_as_pycocotools_does(read):
    results = [
        make_square(0, score=0.9),
        {"image_id": "1", "category_id": 1, "bbox": [0, 0, 5, 10]},
    ]
    rows = compute_frame(read(results, make_coco(make_square(0))))
    assert (rows.id.tolist(), rows.iou.tolist()) == ([1, 2], [1, 0.5])
    assert "score" not in rows
    assert "iou" not in compute_frame(read(results, {"images": IMAGES}))


def test_only_truth_of_the_same_category_counts(read):
    truth = make_coco(make_square(0, category_id=2), make_square(5))
    assert compute_frame(read(make_coco(make_square(0)), truth)).iou[0] == 50 / 150


def test_files_that_number_images_and_categories_differently_are_joined_by_name(read):
    actual = make_coco(make_square(0), categories=[{"id": 1, "name": "house"}])
    truth = make_coco(
        make_square(0, image_id=8),
        make_square(5, image_id=8, category_id=2),
        images=[IMAGES[0] | {"id": 8}],
        categories=[{"id": 1, "name": "road"}, {"id": 2, "name": "house"}],
    )
    assert compute_frame(read(actual, truth)).iou[0] == 50 / 150


def test_hypothesis_inside_a_crowd_has_no_iou_unless_it_matches_an_object(read):
    truth = make_coco(make_square(0, 28, iscrowd=1), make_square(0))
    iou = compute_frame(
        read(make_coco(make_square(15), make_square(2), make_square(26)), truth)
    ).iou
    np.testing.assert_array_equal(iou, [np.nan, 80 / 120, 0])


@pytest.mark.parametrize("name", ["val/1.png", "/data/val/1.png", "../val/1.png", "other/1.png"])
def test_missing_image_never_resolves_to_another_directory(read, name):
    with pytest.raises(InputError, match="unknown image"):
        read(make_coco(make_square(0), images=[IMAGES[0] | {"file_name": name}]))


def test_iou_is_unknown_on_an_image_that_the_truth_does_not_list(read):
    regions = read(
        make_coco(make_square(0), make_square(0, image_id=2)),
        make_coco(make_square(0), images=IMAGES[:1]),
    )
    assert compute_frame(regions).iou.isna().tolist() == [False, True]
    assert "does not list" in regions.warnings[0]


@pytest.mark.parametrize("name", ["C:\\labels\\1.png", "/data/upload/1.png", "../1.png"])
def test_a_path_from_another_machine_resolves_inside_the_directory(read, tmp_path, name):
    regions = read(make_coco(make_square(0), images=[IMAGES[0] | {"file_name": name}]))
    assert list(regions.paths.values()) == [tmp_path / "1.png"]


@pytest.mark.parametrize(
    ("hypotheses", "words"),
    [
        (make_coco(make_square(0, id=7, image_id=5)), "annotation 7: unknown image"),
        (
            make_coco(make_square(0, id=7), images=[IMAGES[0] | {"file_name": "x"}]),
            "7: unknown image",
        ),
        (
            make_coco(make_square(0, id=7), images=[IMAGES[0] | {"width": 41}]),
            "annotation 7: .*41 x 30",
        ),
        (
            make_coco(make_square(0, id=7, segmentation={"size": [9, 9], "counts": [81]})),
            "annotation 7",
        ),
        (
            make_coco(make_square(0, id=7, segmentation=[["a"] * 6])),
            "annotation 7: not a COCO region",
        ),
        (make_coco(make_square(0), images=[{"id": 1}]), "entry 1"),
        (make_coco(), "no annotations"),
        ([make_square(0)], "--truth"),
        ({"type": "FeatureCollection"}, "not a COCO file"),
    ],
)
def test_bad_input_is_rejected_by_name(read, hypotheses, words):
    with pytest.raises(InputError, match=f"h.json: .*{words}"):
        read(hypotheses)


def test_iou_of_the_houses_is_the_published_one(shared_data):
    houses = shared_data / "houses"
    actual = compute_frame(
        read_region_dataset(houses / "images", houses / "hypotheses.json", houses / "truth.json")
    )
    published = pd.read_csv(houses / "features.csv")
    assert actual.id.tolist() == published.id.tolist()
    assert np.allclose(actual.iou, published.iou, atol=1e-6)


@pytest.mark.parametrize(("size", "brightness"), [((30, 40), 0), ((40, 30), 1)])
def test_the_listed_size_tells_whether_exif_rotation_was_applied(read, tmp_path, size, brightness):
    stored, exif = Image.new("L", (40, 30)), Image.Exif()
    stored.paste(255, (0, 0, 10, 10))
    exif[0x0112] = 6  # shown turned clockwise, which takes the white corner to the top right
    stored.save(tmp_path / "1.png", exif=exif)
    listed = IMAGES[0] | {"width": size[0], "height": size[1]}
    assert (
        compute_frame(read(make_coco(make_square(0), images=[listed]))).brightness_mean[0]
        == brightness
    )


def test_a_truncated_image_is_named(read, tmp_path):
    file = tmp_path / "1.png"
    file.write_bytes(file.read_bytes()[:-30])
    with pytest.raises(InputError, match=r"1\.png: corrupt"):
        compute_frame(read(make_coco(make_square(0))))
