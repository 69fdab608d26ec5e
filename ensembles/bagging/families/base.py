"""The interface of a member family."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from numpy.typing import NDArray

from manyfit.neural_network.dataset import EncodedDataset


@dataclass(frozen=True)
class FitRequest:
    """The inputs of one member's fit."""

    train: EncodedDataset
    validation: EncodedDataset | None  # out-of-bag rows, for early stopping and similar choices
    seed: int
    deadline: float  # in `time.time()` seconds, or infinite: the fit scales down to end by then


class MemberFamily(ABC):
    """A kind of model in one configuration. Its members differ only in their rows and seeds.

    A fitted member is an instance of `member_type`, which must be a stored type of the model file.
    """

    member_type: ClassVar[type]

    @property
    @abstractmethod
    def name(self) -> str:
        """The family's name in reports."""

    @abstractmethod
    def fit_member(self, request: FitRequest) -> Any:
        """Return a fitted member. A family may ignore the further batches of `request.train`."""

    @classmethod
    @abstractmethod
    def predict_members(cls, members: Sequence[Any], X: Any, class_count: int) -> NDArray:
        """Return values or class probabilities, of shape (members, rows, outputs)."""

    def get_batch_size(self, feature_count: int, row_count: int) -> int:
        """Return how many members are worth one task, if each trains on `row_count` rows."""
        return 1


def format_family_name(kind: str, configuration: int) -> str:
    """Return the name of configuration number `configuration`, from 0, of a kind of model."""
    return f"{kind}_{configuration + 1}" if configuration else kind
