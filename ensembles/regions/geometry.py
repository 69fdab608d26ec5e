"""Size and shape features, which depend on a region's mask alone.

Positions and directions are complex numbers x + iy. Pixel 0 spans the coordinates 0 to 1.
"""

from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np
from numpy.typing import NDArray

from manyfit.jit import compile_kernel
from manyfit.regions.masks import RunLengthMasks

CONTOUR_POINT_COUNT = 128
_NORMAL_RADIUS = 4  # pixels: the radius of the disk from which a normal is estimated


@dataclass(frozen=True)
class Contours:
    """Evenly spaced points on the boundary of each region."""

    positions: NDArray[np.complex64]  # (n_regions, CONTOUR_POINT_COUNT)
    normals: NDArray[np.complex64]  # outward unit vectors, shaped like `positions`
    lengths: NDArray[np.float64]  # (n_regions,)


@dataclass(frozen=True)
class ConvexHulls:
    """The convex hull and the minimum-area rectangle of each region. Shapes: (n_regions,)."""

    area: NDArray
    perimeter: NDArray
    center: NDArray  # of the rectangle
    axis: NDArray  # the unit vector along the rectangle's longer side
    length: NDArray
    width: NDArray

    def sample_rectangles(self) -> Contours:
        """Return the rectangles' contours, with a quarter of the points on each side in turn."""
        side_point_count = CONTOUR_POINT_COUNT // 4
        normals = np.repeat([1, 1j, -1, -1j], side_point_count)
        offsets = np.tile(np.linspace(-0.9, 0.9, side_point_count), 4)
        square = normals * (1 + 1j * offsets) / 2
        aligned = np.outer(self.length, square.real) + 1j * np.outer(self.width, square.imag)
        positions = (self.center[:, None] + self.axis[:, None] * aligned).astype(np.complex64)
        rotated_normals = np.outer(self.axis, normals).astype(np.complex64)
        return Contours(positions, rotated_normals, 2 * (self.length + self.width))


def sample_contours(masks: RunLengthMasks) -> Contours:
    """Sample the pixel edges that separate each region from its outside, holes included."""
    max_width, max_height = (masks.boxes[:, 2:] - masks.boxes[:, :2]).max(axis=0)
    canvas = np.zeros((max_width + 4 * _NORMAL_RADIUS, max_height + 4 * _NORMAL_RADIUS), np.uint8)
    positions, normals = np.empty((2, len(masks), CONTOUR_POINT_COUNT), np.complex64)
    edge_counts = np.zeros(len(masks), np.int64)
    _trace_contours(masks.runs, masks.offsets, masks.boxes, canvas, positions, normals, edge_counts)
    # A rasterized line has |cos| + |sin| pixel edges per unit of length.
    lengths = edge_counts * np.mean(1 / (abs(normals.real) + abs(normals.imag)), axis=1)
    return Contours(positions, normals, lengths)


def compute_convex_hulls(masks: RunLengthMasks) -> ConvexHulls:
    """Compute the hulls of the pixels' corners, so that one pixel is a square of area 1."""
    corners = masks.runs[:, [0, 1, 0, 2, 0, 1, 0, 2]] + [0, 0, 0, 0, 1, 0, 1, 0]
    origins = masks.boxes[:, :2]  # OpenCV computes in float32, which is most precise near zero
    corners -= np.tile(origins, 4).repeat(np.diff(masks.offsets), axis=0)
    points = corners.astype(np.int32).reshape(-1, 2)
    rows = []
    for start, stop in pairwise((4 * masks.offsets).tolist()):
        hull = cv2.convexHull(points[start:stop])
        center, sides, degrees = cv2.minAreaRect(hull)
        rows.append((cv2.contourArea(hull), cv2.arcLength(hull, True), *center, *sides, degrees))
    area, perimeter, x, y, first_side, second_side, angle = np.transpose(rows)
    return ConvexHulls(
        area,
        perimeter,
        center=x + 1j * y + origins @ [1, 1j],
        axis=np.exp(1j * np.radians(angle + 90 * (first_side < second_side))),
        length=np.fmax(first_side, second_side),
        width=np.fmin(first_side, second_side),
    )


def compute_shape_features(
    masks: RunLengthMasks, contours: Contours, hulls: ConvexHulls
) -> dict[str, NDArray]:
    """Return the size and shape columns, which docs/regions.md defines."""
    area, perimeter = masks.areas, contours.lengths
    aligned = (contours.positions - hulls.center[:, None]) * hulls.axis.conj()[:, None]
    rectangle_distances = np.minimum(
        hulls.length[:, None] / 2 - abs(aligned.real), hulls.width[:, None] / 2 - abs(aligned.imag)
    )
    fourth_powers = np.square(np.square(contours.normals))  # equal on all sides of a rectangle
    return {
        "log_area": np.log1p(area),
        "log_perimeter": np.log1p(perimeter),
        "log_length": np.log1p(hulls.length),
        "log_width": np.log1p(hulls.width),
        "compactness": np.minimum(4 * np.pi * area / perimeter**2, 1),
        "elongation": 1 - hulls.width / hulls.length,
        "rectangularity": area / (hulls.length * hulls.width),
        "hull_rectangularity": hulls.area / (hulls.length * hulls.width),
        "solidity": area / hulls.area,
        "convexity": np.minimum(hulls.perimeter / perimeter, 1),
        "right_angles": abs(fourth_powers.mean(axis=1)),
        "straightness": abs(np.square(fourth_powers).mean(axis=1)),
        "on_rectangle": np.mean(rectangle_distances < 3, axis=1),
    }


@compile_kernel
def _trace_contours(
    runs: NDArray,
    offsets: NDArray,
    boxes: NDArray,
    canvas: NDArray,
    positions: NDArray,
    normals: NDArray,
    edge_counts: NDArray,
) -> None:
    """Draw each region, count its boundary edges in one pass, sample them in another, and erase it.

    Only the canvas near a region's pixels is accessed, however far apart its components are.
    """
    for region in range(len(edge_counts)):
        region_runs = runs[offsets[region] : offsets[region + 1]]
        left, top = boxes[region, 0] - 2 * _NORMAL_RADIUS, boxes[region, 1] - 2 * _NORMAL_RADIUS
        for run in region_runs:
            canvas[run[0] - left, run[1] - top : run[2] - top] = 1
        for is_sampling in range(2):
            edge_count = point = 0
            for dx, dy in ((0, -1), (1, 0), (0, 1), (-1, 0)):
                for run in region_runs:
                    x = run[0] - left
                    start = (run[2] - 1 if dy > 0 else run[1]) - top
                    for y in range(start, start + 1 if dy else run[2] - top):
                        if canvas[x + dx, y + dy]:
                            continue
                        edge_count += 1
                        progress = 2 * CONTOUR_POINT_COUNT * edge_count
                        while is_sampling and (2 * point + 1) * edge_counts[region] < progress:
                            position = complex(x + (1 + dx) / 2, y + (1 + dy) / 2)
                            positions[region, point] = position + complex(left, top)
                            normal = _estimate_normal(canvas, position, complex(dx, dy))
                            normals[region, point] = normal
                            point += 1
            edge_counts[region] = edge_count
        for run in region_runs:
            canvas[run[0] - left, run[1] - top : run[2] - top] = 0


@compile_kernel
def _estimate_normal(canvas: NDArray, position: complex, edge_normal: complex) -> complex:
    """Return the direction away from the mass near `position`; `edge_normal` breaks ties."""
    normal_x, normal_y = edge_normal.real / 2, edge_normal.imag / 2
    center_x, center_y = int(position.real), int(position.imag)
    for x in range(center_x - _NORMAL_RADIUS, center_x + _NORMAL_RADIUS + 1):
        for y in range(center_y - _NORMAL_RADIUS, center_y + _NORMAL_RADIUS + 1):
            dx, dy = x + 0.5 - position.real, y + 0.5 - position.imag
            weight = canvas[x, y] * max(_NORMAL_RADIUS**2 - dx * dx - dy * dy, 0.0)
            normal_x -= weight * dx
            normal_y -= weight * dy
    norm = np.sqrt(normal_x**2 + normal_y**2)
    return complex(normal_x / norm, normal_y / norm) if norm else edge_normal
