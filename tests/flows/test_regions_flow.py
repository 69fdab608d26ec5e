import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from manyfit import BaggedRegressor, save


@pytest.fixture
def village(tmp_path):
    """Four images with one bright roof each, and hypotheses that slide off it."""
    image = np.zeros((60, 80), np.uint8)
    image[20:40, 20:40] = 200
    images, truth, actual = [], [], []
    (tmp_path / "images").mkdir()
    for index in range(4):
        Image.fromarray(image + index).save(tmp_path / "images" / f"<b>{index}.png")
        images.append({"id": index, "file_name": f"<b>{index}.png", "width": 80, "height": 60})
        truth.append({"image_id": index, "category_id": 1, "bbox": [20, 20, 20, 20]})
        actual += [truth[-1] | {"bbox": [20 + shift, 20, 20, 20]} for shift in range(0, 24, 2)]
    for name, annotations in ("truth", truth), ("found", actual):
        content = {"images": images, "annotations": annotations}
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    return "regions", "images", "--hypotheses", "found.json"


def test_regions_are_measured_then_ranked_by_a_model(run_cli, village, tmp_path):
    result = run_cli(*village, "--truth", "truth.json", "--sun-azimuth", 90, "--out", "known.csv")
    assert result.returncode == 0, result.stderr
    labeled = pd.read_csv("known.csv")
    assert labeled.iou[:3].tolist() == pytest.approx([1, 18 / 22, 16 / 24])
    page = (tmp_path / "known.html").read_text()
    assert "IoU 1.00" in page
    assert "&lt;b&gt;0.png" in page

    bag = BaggedRegressor(n_estimators=2, random_state=0)
    save(bag.fit(labeled.drop(columns=["id", "image", "iou"]), labeled.iou), "model.manyfit")
    rejected = run_cli(*village, "--model", "model.manyfit", "--out", "new.csv")
    assert (rejected.returncode, "--sun-azimuth" in rejected.stderr) == (2, True)
    result = run_cli(*village, "--model", "model.manyfit", "--sun-azimuth", 90, "--out", "new.csv")
    assert result.returncode == 0, result.stderr
    new = pd.read_csv("new.csv")
    assert "iou" not in new
    assert new.prediction.corr(labeled.iou) > 0.8
    assert f"id {new.id[new.prediction.idxmax()]}, rank 1<" in (tmp_path / "new.html").read_text()


@pytest.mark.parametrize("out", ["found.json", "regions.html", "images"])
def test_an_output_that_is_not_a_table_is_refused(run_cli, village, out):
    rejected = run_cli(*village, "--out", out)
    assert (rejected.returncode, out in rejected.stderr) == (2, True)
