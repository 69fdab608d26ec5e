import resource
from pathlib import Path

from tests.flows.tables import QUICK, write_sales


def test_a_failed_write_names_the_directory_and_keeps_the_previous_files(run_cli, tmp_path):
    command = ["bag", write_sales(tmp_path / "sales.csv"), "--target", "amount", *QUICK]
    assert run_cli(*command).returncode == 0
    expected = {path: path.read_bytes() for path in Path("manyfit-out").iterdir()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, limits[1]))  # writes fail as on a full disk
    try:
        process = run_cli(*command)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert process.returncode == 1
    assert f"cannot write the results to {tmp_path / 'manyfit-out'}" in process.stderr
    assert {path: path.read_bytes() for path in Path("manyfit-out").iterdir()} == expected
