"""`manyfit demo`: both flows, on real data that ships inside scikit-learn."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
lazy from sklearn.datasets import load_diabetes

from manyfit.flows.commands.training import run_job
from manyfit.flows.jobs.bag import BagJob
from manyfit.flows.jobs.boost import BoostJob
from manyfit.tasks.server import start_local_server
lazy from manyfit.vision.samples import write_samples


def demo(
    *,
    out: Path = Path("manyfit-out/demo"),
    data_only: Annotated[bool, Parameter(negative=(), show_default=False)] = False,
) -> None:
    """Run the bag and boost jobs on data that is already installed.

    Args:
        out: Directory for the data and the results.
        data_only: Write the data, and run nothing.
    """
    table, images = out / "data" / "diabetes.csv", out / "data" / "images"
    if data_only:
        _write_data(table, images)
        print(f"Wrote {table} and {images}")
        return
    with start_local_server():
        _write_data(table, images)
        print(f"$ manyfit bag {table} --target progression --out {out / 'bag'}", flush=True)
        run_job(BagJob(data=table, target="progression", out=out / "bag"))
        print(f"\n$ manyfit boost {images} --out {out / 'boost'}", flush=True)
        run_job(BoostJob(data=images, out=out / "boost"))


def _write_data(table: Path, images: Path) -> None:
    """The table is that of Efron, Hastie, Johnstone and Tibshirani (2004): 442 patients."""

    write_samples(images)
    patients = load_diabetes(as_frame=True, scaled=False).frame
    patients.rename(columns={"target": "progression"}).to_csv(table, index=False)
