"""A small labeled image data set, cropped from the two photographs that scikit-learn ships."""

from importlib.resources import files
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

_TILE_SIDE = 32  # pixels
# Class -> the photograph, and the disjoint boxes (left, top, right, bottom) that show the class.
_CLASS_REGIONS = {
    "leaves": ("flower.jpg", [(0, 32, 160, 416)]),
    "pagoda": ("china.jpg", [(128, 96, 288, 352)]),
    "petals": ("flower.jpg", [(208, 128, 400, 320)]),
    "sky": ("china.jpg", [(320, 0, 576, 160)]),
    "trees": ("china.jpg", [(384, 331, 640, 427), (576, 203, 640, 331)]),
}


def write_samples(directory: Path | str, per_class: int = 24) -> Path:
    """Write up to `per_class` tiles for each class, and the photographs' credit (CC BY 2.0).

    The tiles do not overlap, so no test image shares pixels with a training image.
    """
    source, rng = files("sklearn.datasets.images"), np.random.default_rng(0)
    for label, (file_name, boxes) in _CLASS_REGIONS.items():
        corners = [
            corner
            for left, top, right, bottom in boxes
            for corner in product(range(left, right, _TILE_SIDE), range(top, bottom, _TILE_SIDE))
        ]
        Path(directory, label).mkdir(parents=True, exist_ok=True)
        with (source / file_name).open("rb") as file, Image.open(file) as photograph:
            for number, (x, y) in enumerate(rng.permutation(corners)[:per_class].tolist(), 1):
                tile = photograph.crop((x, y, x + _TILE_SIDE, y + _TILE_SIDE)).resize((96, 96))
                tile.save(Path(directory, label, f"{number:02}.jpg"), quality=92)
    credit = "Enlarged crops of these photographs:\n\n" + (source / "README.txt").read_text("utf-8")
    Path(directory, "CREDITS.txt").write_text(credit, "utf-8")
    return Path(directory)
