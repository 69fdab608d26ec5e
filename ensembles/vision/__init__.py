"""Image descriptors, and directories of images as data for `boost` and `compare`."""

lazy from manyfit.vision.appearance import AppColour, AppGray, Ridges, SelfSimilarity
lazy from manyfit.vision.blur import GeometricBlur, GeometricBlurDistortion
lazy from manyfit.vision.pretrained import Pretrained
lazy from manyfit.vision.shape import Shape180, Shape360
lazy from manyfit.vision.sift import dense_sift
lazy from manyfit.vision.surf import Surf
lazy from manyfit.vision.words import SiftWords

# The registry: the name that jobs use -> the class.
DESCRIPTORS = {
    "shape180": "Shape180",
    "shape360": "Shape360",
    "appgray": "AppGray",
    "appcolour": "AppColour",
    "ridges": "Ridges",
    "selfsim": "SelfSimilarity",
    "words": "SiftWords",
    "gb": "GeometricBlur",
    "gbdist": "GeometricBlurDistortion",
    "surf": "Surf",
    "pretrained": "Pretrained",
}

__all__ = [
    "AppColour",
    "AppGray",
    "GeometricBlur",
    "GeometricBlurDistortion",
    "Pretrained",
    "Ridges",
    "SelfSimilarity",
    "Shape180",
    "Shape360",
    "SiftWords",
    "Surf",
    "dense_sift",
]
