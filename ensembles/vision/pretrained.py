"""Embeddings from a pretrained network, through the optional torch and transformers."""

import hashlib
import json
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from sklearn.utils import Tags
lazy import torch
lazy from huggingface_hub import hf_hub_download
lazy from transformers import AutoModel
lazy from transformers.utils import logging

from manyfit.errors import InputError
from manyfit.inputs.pixels import Pixels
from manyfit.vision.catalog import require_torch
from manyfit.vision.descriptor import ImageDescriptor
from manyfit.vision.distances import CosineDistance

_FILES = ("config.json", "preprocessor_config.json", "model.safetensors")
_networks: dict[str, Any] = {}  # by digest: each task gets its own copy of the descriptor
_network_lock = threading.Lock()


class Pretrained(ImageDescriptor):
    """L2-normalized embedding from a pretrained network, by default DINOv2 [1]_.

    `fit` copies the network's files into the descriptor. Workers and saved models therefore need
    no access to the hub, and a new revision there does not change predictions.

    Parameters
    ----------
    model : str, default="facebook/dinov2-small"
        A name on the Hugging Face hub, or a directory written by `save_pretrained`.
    n_jobs : int, optional
        The number of threads. By default, all cores are used.

    Attributes
    ----------
    files_ : dict of str to ndarray
        The bytes of the network's files.
    digest_ : str
        Their SHA-256 digest.
    intensity_scale_ : IntensityScale
        The conversion of high-bit-depth images to 8 bits.

    References
    ----------
    .. [1] M. Oquab et al., "DINOv2: Learning Robust Visual Features without
       Supervision", 2023.

    Examples
    --------
    >>> from sklearn.datasets import load_sample_image
    >>> from manyfit.vision import Pretrained
    >>> image = load_sample_image("china.jpg")[:64, :64]
    >>> Pretrained().fit_transform([image]).shape  # doctest: +SKIP
    (1, 768)
    """

    def __init__(self, model: str = "facebook/dinov2-small", n_jobs: int | None = None) -> None:
        self.model = model
        self.n_jobs = n_jobs

    @property
    def distance(self) -> CosineDistance:
        return CosineDistance(linear=False)

    def fit_pixels(self, sample: Sequence[Pixels], random_state: np.random.RandomState) -> None:
        require_torch()
        self.files_ = {name: _fetch_file(str(self.model), name) for name in _FILES}
        digest = hashlib.sha256()
        for data in self.files_.values():
            digest.update(data.data)
        self.digest_ = digest.hexdigest()

    def extract_features(self, pixels: Pixels) -> NDArray[np.float32]:
        network = self._get_network()

        batch = torch.from_numpy(_preprocess_pixels(pixels, _parse_config(self.files_[_FILES[1]])))
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # tasks fill the cores
        try:
            with torch.inference_mode():
                states = network(pixel_values=batch).last_hidden_state[0].numpy()
        finally:
            torch.set_num_threads(threads)
        return _pool_states(states)

    def _get_network(self) -> Any:
        with _network_lock:
            if self.digest_ not in _networks:
                require_torch()
                if len(_networks) > 1:
                    del _networks[next(iter(_networks))]
                _networks[self.digest_] = _build_network(self.files_, str(self.model))
            return _networks[self.digest_]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = True
        return tags


def _fetch_file(model: str, name: str) -> NDArray[np.uint8]:

    directory = Path(model).expanduser()
    try:
        path = directory / name if directory.is_dir() else hf_hub_download(model, name)
        return np.fromfile(path, np.uint8)
    except Exception as error:  # the hub's client raises its own errors, httpx's and the system's
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f'cannot get {name} of the pretrained model "{model}" ({reason}); give the hub name '
            f"or the directory of an image model that has {', '.join(_FILES)}"
        ) from None


def _parse_config(file: NDArray) -> dict[str, Any]:
    """Parse a JSON file, without the keys that make transformers download and run code."""

    def is_safe_key(key: str) -> bool:
        unsafe_words = (
            "implementation",
            "auto_map",
            "quantization",
            "kernels",
            "transformers_weights",
        )
        return not key.startswith("_") and not any(word in key for word in unsafe_words)

    return json.loads(
        file.tobytes(),
        object_hook=lambda entries: {k: v for k, v in entries.items() if is_safe_key(k)},
    )


def _build_network(files: Mapping[str, NDArray], model: str) -> Any:

    logging.disable_progress_bar()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        try:
            Path(directory, _FILES[0]).write_text(json.dumps(_parse_config(files[_FILES[0]])))
            files[_FILES[2]].tofile(Path(directory, _FILES[2]))
            network = AutoModel.from_pretrained(
                directory, trust_remote_code=False, local_files_only=True, dtype="float32"
            )
        except Exception as error:  # the exception type depends on the architecture
            raise InputError(f'transformers cannot load the model "{model}": {error}') from None
    return getattr(network, "vision_model", network).eval()


def _preprocess_pixels(pixels: Pixels, settings: Mapping[str, Any]) -> NDArray[np.float32]:
    """Resize to the network's square input. The usual center crop would truncate objects."""
    size = (settings.get("do_center_crop") and settings.get("crop_size")) or settings.get("size")
    side = min(filter(None, size.values())) if isinstance(size, dict) else size or 224
    values = (
        np.asarray(Image.fromarray(pixels).resize((side, side), Image.Resampling.BICUBIC)) / 255
    )
    if settings.get("do_normalize", True):
        values = (values - settings.get("image_mean", 0.5)) / settings.get("image_std", 0.5)
    return np.ascontiguousarray(values.transpose(2, 0, 1)[None], np.float32)


def _pool_states(states: NDArray) -> NDArray[np.float32]:
    """Average a convolutional network's map; join a transformer's first token and mean token."""
    parts = [states.mean(axis=(1, 2))] if states.ndim == 3 else [states[0], states.mean(axis=0)]
    units = [part / (np.linalg.norm(part) + 1e-12) for part in parts]
    return np.concatenate(units) / len(parts) ** 0.5
