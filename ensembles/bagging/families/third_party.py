"""Members that are any scikit-learn estimator."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
lazy from sklearn.dummy import DummyClassifier

from manyfit.bagging.families.base import FitRequest, MemberFamily


@dataclass(frozen=True)
class ThirdPartyFamily(MemberFamily):
    """Clones of `template`. Classifiers without `predict_proba` vote."""

    member_type: ClassVar[type] = object
    template: Any

    @property
    def name(self) -> str:
        return type(self.template).__name__

    def fit_member(self, request: FitRequest) -> Any:
        train = request.train
        if train.class_count and len(np.unique(train.y)) == 1:  # many classifiers reject this
            return DummyClassifier().fit(train.X, train.y)
        estimator = clone(self.template)
        seeded = [name for name in estimator.get_params() if name.split("__")[-1] == "random_state"]
        estimator.set_params(**dict.fromkeys(seeded, request.seed))
        if train.sample_weight is None:
            return estimator.fit(train.X, train.y)
        prefix = f"{estimator.steps[-1][0]}__" if hasattr(estimator, "steps") else ""
        return estimator.fit(train.X, train.y, **{f"{prefix}sample_weight": train.sample_weight})

    @classmethod
    def predict_members(cls, members: Sequence[Any], X: Any, class_count: int) -> NDArray:
        outputs = np.zeros((len(members), len(X), class_count or 1))
        for member, member_outputs in zip(members, outputs, strict=True):
            if not class_count:
                member_outputs[:, 0] = np.ravel(member.predict(X))
            elif hasattr(member, "predict_proba"):  # its sample may have lacked a class
                member_outputs[:, member.classes_] = member.predict_proba(X)
            else:
                member_outputs[np.arange(len(X)), member.predict(X)] = 1
        return outputs
