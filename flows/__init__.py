"""One Prefect flow for each job, and the class of its options.

>>> from manyfit.flows import BagJob, bag
>>> result = bag(BagJob(data="housing.csv", target="median_house_value"))  # doctest: +SKIP
"""

import manyfit.tasks  # noqa: F401  (disables Prefect's analytics before Prefect is imported)
lazy from manyfit.flows.bagging import bag
lazy from manyfit.flows.boosting import boost
lazy from manyfit.flows.comparing import compare
lazy from manyfit.flows.jobs.bag import BagJob
lazy from manyfit.flows.jobs.boost import BoostJob
lazy from manyfit.flows.jobs.compare import CompareJob
lazy from manyfit.flows.jobs.file import read_job
lazy from manyfit.flows.jobs.regions import RegionsJob
lazy from manyfit.flows.regions import score_regions

__all__ = [
    "BagJob",
    "BoostJob",
    "CompareJob",
    "RegionsJob",
    "bag",
    "boost",
    "compare",
    "read_job",
    "score_regions",
]
