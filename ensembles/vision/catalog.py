"""Creating descriptors by the names that jobs use. Validating a name imports no descriptor."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from manyfit import vision
from manyfit.errors import InputError, suggest_choice

DEFAULT_DESCRIPTORS = ("appgray", "appcolour", "ridges", "selfsim", "gbdist")


def resolve_descriptor_names(names: Sequence[str] | None) -> tuple[str, ...]:
    """Validate `names`, and expand "default". "pretrained:MODEL" selects a network."""
    resolved_names: list[str] = []
    for name in names or DEFAULT_DESCRIPTORS:
        if name.partition(":")[0] == "pretrained":
            require_torch()
        elif name not in (choices := [*vision.DESCRIPTORS, "default"]):
            raise InputError(f'no image descriptor "{name}"; {suggest_choice(name, choices)}')
        resolved_names += DEFAULT_DESCRIPTORS if name == "default" else [name]
    return tuple(dict.fromkeys(resolved_names))


def make_descriptor(name: str, seed: int) -> Any:
    """Return the unfitted descriptor called `name`."""
    kind, _, model = name.partition(":")
    descriptor = getattr(vision, vision.DESCRIPTORS[kind])()
    if model:
        descriptor.set_params(model=model)
    return descriptor.set_params(random_state=seed) if descriptor.has_vocabulary else descriptor


def require_torch() -> None:
    """Raise an `InputError` with the install command if the optional extra is missing."""
    if not all(map(find_spec, ("torch", "transformers"))):
        raise InputError(
            'the descriptor "pretrained" needs torch and transformers: '
            "pip install 'manyfit[pretrained]'"
        )
