"""The settings of `manyfit boost`."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field
lazy import numpy as np

from manyfit.flows.jobs.collection import CollectionJob
lazy from manyfit.boosting.classifier import BoostedSVMClassifier
lazy from manyfit.boosting.solvers import resolve_solver
lazy from manyfit.multiview.collection import Collection


class BoostJob(CollectionJob):
    """Boost SVMs over several descriptors."""

    command_name: ClassVar[str] = "boost"
    flow_name: ClassVar[str] = "boost"

    rule: Literal["confidence", "discrete"] = "confidence"
    """Confidence-rated boosting of the SVMs' scores, or AdaBoost on their votes."""
    rounds: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """Maximum number of boosting rounds. Default: 100 for confidence, 10 for discrete."""
    solver: Literal["auto", "exact", "nystroem"] = "auto"
    """SVMs on whole kernel matrices, or on a sample of centers, in time linear in the number of
    items. auto is exact for at most 20,000 training items whose kernels fit in memory."""
    centers: Annotated[int, Field(ge=2)] = 2000
    """Number of training items that the nystroem solver samples as centers."""

    def read_input(self) -> tuple[Collection, Collection]:
        """Return the training items and the test items."""
        train, test = self.draw_split(*self.read_collections(), self.seed).take_collections()
        sizes = len(train.labels), len(train.descriptor_names), len(np.unique(train.labels))
        resolve_solver(self.solver, *sizes, str(self.data))  # fails before the job starts
        self.validate_split(train, test)
        return train, test

    def create_estimator(self) -> BoostedSVMClassifier:
        """Return the unfitted estimator that these settings describe."""
        return BoostedSVMClassifier(
            rule=self.rule,
            n_estimators=self.rounds,
            solver=self.solver,
            n_centers=self.centers,
            random_state=self.seed,
        )
