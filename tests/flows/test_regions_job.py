import json

import numpy as np
import pytest
from PIL import Image

from manyfit import InputError
from manyfit.flows import RegionsJob


def test_a_model_needs_the_intensity_range_of_its_training_images(tmp_path):
    pixels = np.random.default_rng(0).integers(1000, 2000, (16, 16)).astype(np.uint16)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    images = [{"id": 1, "file_name": "a.png", "width": 16, "height": 16}]
    annotations = [{"id": 1, "image_id": 1, "segmentation": [[2, 2, 10, 2, 10, 10, 2, 10]]}]
    hypotheses, model = tmp_path / "hypotheses.json", tmp_path / "model.manyfit"
    hypotheses.write_text(json.dumps({"images": images, "annotations": annotations}))
    model.touch()
    options = {"images": tmp_path, "hypotheses": hypotheses, "out": tmp_path / "out" / "table.csv"}
    assert RegionsJob(**options).read_input().intensity_scale.ranges
    with pytest.raises(InputError, match="pass the --intensity-range"):
        RegionsJob(**options, model=model).read_input()
    dataset = RegionsJob(**options, model=model, intensity_range=(0, 4095)).read_input()
    assert dataset.intensity_scale.ranges[0].high == 4095
