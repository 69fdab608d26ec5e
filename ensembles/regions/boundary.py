"""Edge, contrast and shadow features, sampled at fixed offsets from a region's contour."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from manyfit.inputs.pixels import Pixels
from manyfit.jit import compile_kernel
from manyfit.regions.geometry import Contours
from manyfit.regions.interior import (
    DARK_THRESHOLD,
    EDGE_THRESHOLD,
    VEGETATION_THRESHOLD,
    InteriorStatistics,
    compute_brightness_gradient,
    compute_color_bin,
    get_pixel,
)

# Offsets are in pixels outside the contour.
NEAR_OFFSET, FAR_OFFSET = 3.5, 18.5
RING_OFFSETS = {"near": NEAR_OFFSET, "middle": 8.5, "far": FAR_OFFSET}
SHADOW_OFFSETS = (1.5, 3.5, 5.5, 7.5)
SIMILARITY_THRESHOLD = 16  # gray levels: closer colors count as one surface


@dataclass(frozen=True)
class RingSamples:
    """The image at contour points, offset along their normals. Shapes: (n_regions, n_points)."""

    in_image: NDArray  # 1 inside the image, 0 outside
    red: NDArray
    green: NDArray
    blue: NDArray
    normal_gradient: NDArray  # absolute values
    tangential_gradient: NDArray
    color_frequency: NDArray  # the fraction of the region's pixels in this pixel's color bin

    @property
    def brightness(self) -> NDArray:
        return (self.red + self.green + self.blue) / 3

    def compute_color_distance(self, red: NDArray, green: NDArray, blue: NDArray) -> NDArray:
        """Return the mean absolute difference from another color, at each point."""
        return (abs(self.red - red) + abs(self.green - green) + abs(self.blue - blue)) / 3

    def compute_mean(self, values: NDArray, weights: NDArray | int = 1) -> NDArray:
        """Average `values` over the points inside the image; 0 for a region that has none."""
        weights = self.in_image * weights
        return (values * weights).sum(axis=1) / np.maximum(weights.sum(axis=1), 1e-6)


@dataclass(frozen=True)
class BoundarySampler:
    """Samples rings around the contours of regions in one image."""

    image: Pixels
    contours: Contours
    interior: InteriorStatistics

    def sample_ring(self, offset: float) -> RingSamples:
        """Return the ring `offset` pixels outside the contours, or inside if it is negative."""
        normals = self.contours.normals
        positions = self.contours.positions + np.float32(offset) * normals
        samples = np.zeros((7, *positions.shape), np.float32)
        _sample_pixels(self.image, positions, normals, self.interior.color_histogram, samples)
        return RingSamples(*samples)

    def sample_edges(self) -> tuple[RingSamples, NDArray, NDArray]:
        """Return the ring just outside, and the peak normal and tangential gradient near it."""
        rings = [self.sample_ring(offset) for offset in (-1.5, -0.5, 0.5, 1.5)]
        normal = np.max([ring.normal_gradient for ring in rings], axis=0)
        return rings[2], normal, np.max([ring.tangential_gradient for ring in rings], axis=0)


def compute_contour_features(sampler: BoundarySampler) -> dict[str, NDArray]:
    """Return the contour and context columns, which docs/regions.md defines."""
    edge, normal, tangential = sampler.sample_edges()
    inner = sampler.sample_ring(-NEAR_OFFSET)
    color = sampler.interior.mean_color.T[:, :, None].astype(np.float32)
    brightness = color.mean(axis=0)
    features = {
        "border_share": 1 - edge.in_image.mean(axis=1),
        "edge_strength": edge.compute_mean(normal) / 255,
        "edge_support": edge.compute_mean(normal >= EDGE_THRESHOLD),
        "strong_edge_support": edge.compute_mean(normal >= 2 * EDGE_THRESHOLD),
        "edge_direction": edge.compute_mean(_compute_alignment(normal, tangential)),
        "inner_brightness": inner.compute_mean(inner.brightness - brightness) / 255,
        "inner_contrast": inner.compute_mean(inner.compute_color_distance(*color)) / 255,
        "inner_gradient": inner.compute_mean(inner.normal_gradient + inner.tangential_gradient)
        / 255,
    }
    for name, offset in RING_OFFSETS.items():
        ring = sampler.sample_ring(offset)
        normal, tangential = ring.normal_gradient, ring.tangential_gradient
        hue_distance = abs(ring.red - ring.blue - (color[0] - color[2]))
        is_vegetation = 2 * ring.green - ring.red - ring.blue > VEGETATION_THRESHOLD
        features |= {
            f"{name}_brightness": ring.compute_mean(ring.brightness - brightness) / 255,
            f"{name}_contrast": ring.compute_mean(ring.compute_color_distance(*color)) / 255,
            f"{name}_hue_contrast": ring.compute_mean(hue_distance) / 255,
            f"{name}_alike_share": ring.compute_mean(_is_similar(ring, inner), inner.in_image),
            f"{name}_familiarity": ring.compute_mean(np.sqrt(ring.color_frequency)),
            f"{name}_dark_share": ring.compute_mean(ring.brightness < DARK_THRESHOLD),
            f"{name}_green_share": ring.compute_mean(is_vegetation),
            f"{name}_gradient": ring.compute_mean(normal + tangential) / 255,
            f"{name}_parallel": ring.compute_mean(_compute_alignment(normal, tangential)),
        }
    return features


def compute_rectangle_features(sampler: BoundarySampler) -> dict[str, NDArray]:
    """Return the edge columns of the minimum-area rectangle, which a roof's contour follows."""
    edge, normal, tangential = sampler.sample_edges()
    inner, outer = sampler.sample_ring(-NEAR_OFFSET), sampler.sample_ring(NEAR_OFFSET)
    similarity = _is_similar(outer, inner) * outer.in_image
    return {
        "rectangle_edge_support": edge.compute_mean(normal >= EDGE_THRESHOLD),
        "rectangle_edge_direction": edge.compute_mean(_compute_alignment(normal, tangential)),
        "rectangle_familiarity": inner.compute_mean(np.sqrt(inner.color_frequency)),
        "rectangle_open_side": similarity.reshape(len(similarity), 4, -1).mean(axis=2).max(axis=1),
    }


def compute_shadow_features(sampler: BoundarySampler, sun_azimuth: float) -> dict[str, NDArray]:
    """Return the shadow columns: the ground is darker beyond a building's side opposite the sun."""
    angle = np.radians(sun_azimuth)
    normals = sampler.contours.normals
    cosines = normals.real * np.float32(np.sin(angle)) - normals.imag * np.float32(np.cos(angle))
    lit_weights, shaded_weights = np.maximum(cosines - 1e-3, 0), np.maximum(-cosines - 1e-3, 0)
    rings = [sampler.sample_ring(offset) for offset in SHADOW_OFFSETS]
    brightness = sampler.interior.mean_color.mean(axis=1, keepdims=True).astype(np.float32)

    def compute_contrast(ring: RingSamples) -> NDArray:
        has_both_sides = (ring.in_image * lit_weights).any(axis=1)
        has_both_sides &= (ring.in_image * shaded_weights).any(axis=1)
        lit_brightness = ring.compute_mean(ring.brightness, lit_weights)
        shaded_brightness = ring.compute_mean(ring.brightness, shaded_weights)
        return has_both_sides * (lit_brightness - shaded_brightness) / 255

    dark_fractions = [
        ring.compute_mean(ring.brightness < 0.6 * brightness, shaded_weights) for ring in rings
    ]
    return {
        "shadow": np.mean([compute_contrast(ring) for ring in rings], axis=0),
        "shadow_share": np.mean(dark_fractions, axis=0),
        "shadow_far": compute_contrast(sampler.sample_ring(FAR_OFFSET)),
        "shadow_inside": compute_contrast(sampler.sample_ring(-NEAR_OFFSET)),
    }


def _compute_alignment(normal_gradient: NDArray, tangential_gradient: NDArray) -> NDArray:
    """Return about 1 for an edge along the contour, and about -1 for an edge across it."""
    return (normal_gradient - tangential_gradient) / (normal_gradient + tangential_gradient + 1)


def _is_similar(ring: RingSamples, other: RingSamples) -> NDArray[np.bool_]:
    return ring.compute_color_distance(other.red, other.green, other.blue) < SIMILARITY_THRESHOLD


@compile_kernel
def _sample_pixels(
    image: NDArray, positions: NDArray, normals: NDArray, color_histogram: NDArray, samples: NDArray
) -> None:
    """Set samples[:, region, point] to the fields of `RingSamples`, from the nearest pixel."""
    for region in range(positions.shape[0]):
        for point in range(positions.shape[1]):
            position, normal = positions[region, point], normals[region, point]
            if 0 <= position.real < image.shape[1] and 0 <= position.imag < image.shape[0]:
                x, y = int(position.real), int(position.imag)
                red, green, blue = get_pixel(image, x, y)
                dx, dy = compute_brightness_gradient(image, x, y)
                color_bin = compute_color_bin(red, green, blue)
                samples[0, region, point] = 1
                samples[1, region, point] = red
                samples[2, region, point] = green
                samples[3, region, point] = blue
                samples[4, region, point] = abs(dx * normal.real + dy * normal.imag)
                samples[5, region, point] = abs(dy * normal.real - dx * normal.imag)
                samples[6, region, point] = color_histogram[region, color_bin]
