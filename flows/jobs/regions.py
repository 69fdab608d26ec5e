"""The settings of `manyfit regions`."""

from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import Field, FiniteFloat

from manyfit.errors import InputError
from manyfit.flows.jobs.base import SPLIT_ON_COMMAS, Job, JobPath, check_output_files
lazy from manyfit.inputs.writers import get_writer
lazy from manyfit.regions.dataset import RegionDataset, read_region_dataset


class RegionsJob(Job):
    """Turn region hypotheses into a table of features, and score them."""

    command_name: ClassVar[str] = "regions"
    flow_name: ClassVar[str] = "score_regions"
    positional_field: ClassVar[str] = "images"

    images: JobPath
    """The directory of images."""
    hypotheses: JobPath
    """The regions to measure: a COCO file, or a plain list of results."""
    out: JobPath
    """The table to write: .csv, .tsv, .parquet or .xlsx. A page of the same name goes beside it."""
    truth: JobPath | None = None
    """A COCO file of true regions, which gives the column iou."""
    sun_azimuth: FiniteFloat | None = None
    """Direction towards the sun, in degrees clockwise from the top of the image. Without it there
    are no shadow columns."""
    intensity_range: (
        Annotated[tuple[FiniteFloat, ...], SPLIT_ON_COMMAS, Field(min_length=2, max_length=2)]
        | None
    ) = None
    """LOW,HIGH: the values of 16-bit, 32-bit and float images that map to black and white. By
    default, the range of all the images."""
    model: JobPath | None = None
    """A model.manyfit bagged on such a table, which gives the column prediction and a ranking."""

    @property
    def page(self) -> Path:
        return self.out.with_suffix(".html")

    def read_input(self) -> RegionDataset:
        """Validate the paths, and read the regions."""

        get_writer(self.out)
        check_output_files([self.out, self.page], [self.hypotheses, self.truth, self.model])
        if self.model and not self.model.is_file():
            raise InputError(f"{self.model}: no such model file; name a job's model.manyfit")
        dataset = read_region_dataset(
            self.images, self.hypotheses, self.truth, self.intensity_range
        )
        if self.model and not self.intensity_range and (ranges := dataset.intensity_scale.ranges):
            raise InputError(
                f"{self.images}: the images are {ranges[0].sample_type}, and the model does not "
                "record how its training images were scaled; pass the --intensity-range that was "
                "reported when its training table was made"
            )
        return dataset
