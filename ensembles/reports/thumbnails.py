"""Thumbnails that are embedded in a report."""

from base64 import b64encode
from io import BytesIO

from PIL import Image


def thumbnail_uri(image: Image.Image, side: int = 160) -> str:
    """Return `image` as a JPEG data URI, downsampled to fit a square of `side` pixels."""
    small = image.convert("RGB")
    small.thumbnail((side, side))
    jpeg = BytesIO()
    small.save(jpeg, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{b64encode(jpeg.getvalue()).decode()}"
