from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from manyfit import InputError
from manyfit.flows import BagJob, read_job

JOB = 'job = "bag"\ndata = "sales.csv"\ntarget = "amount"\n'


@pytest.fixture
def job_file(tmp_path):
    return tmp_path / "job.toml"


def test_paths_are_relative_to_the_file_and_keys_are_option_names(job_file, tmp_path):
    job_file.write_text(
        JOB + 'test-size = 500\nrows_per_member = 0.5\nhidden = "8,4"\ndrop = "a,b"', "utf-8-sig"
    )
    job = read_job(job_file)
    assert (job.data, job.out) == (tmp_path / "sales.csv", tmp_path / "manyfit-out")
    assert (job.test_size, job.rows_per_member, job.hidden, job.drop) == (
        500,
        0.5,
        (8, 4),
        ("a,b",),
    )


def test_a_job_round_trips_through_json(job_file):
    job_file.write_text(JOB + "hidden = [8, 4]\nmembers = 3")
    job = read_job(job_file)
    assert BagJob.model_validate(job.model_dump(mode="json")) == job


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (JOB + "memebrs = 3", 'unknown key "memebrs"; did you mean "members"?'),
        (JOB.replace("target", "traget"), 'did you mean "target"?'),
        (JOB.replace("job", "jbo"), 'the key "job" is missing'),
        (JOB.replace("bag", "bagg"), 'did you mean "bag"?'),
        (JOB + "members = 0", "members = 0: it should be greater than 0"),
        (JOB + "test_size = 2.5", "whole number of rows"),
        (JOB + 'test = "t.csv"\ntest_size = 0.1', "not both"),
        (JOB + "members 3", "line 4"),
    ],
)
def test_an_invalid_file_exits_with_status_2_and_the_cause(run_cli, job_file, text, message):
    job_file.write_text(text)
    process = run_cli("run", job_file)
    assert process.returncode == 2
    assert message in process.stderr
    assert "job.toml" in process.stderr


VALUES = st.sampled_from(
    [
        '""',
        '"\\u0000"',
        '"~nobody/x"',
        '"a,,b"',
        "-1",
        "0",
        "1e400",
        "nan",
        "true",
        "[]",
        "[[1]]",
        "{a=1}",
        "1979-05-27",
        "9" * 30,
    ]
)
OPTIONS = st.dictionaries(st.sampled_from(["job", *BagJob.model_fields]), VALUES, max_size=3)


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(OPTIONS, st.sampled_from(["bag", "boost", "compare"]), st.just(b"") | st.binary(max_size=8))
def test_any_file_gives_a_job_or_an_input_error(job_file, options, command_name, suffix):
    keys = (
        {"job": f'"{command_name}"', "data": '"x"'}
        | ({"target": '"y"'} if command_name == "bag" else {})
        | options
    )
    job_file.write_bytes(
        "".join(f"{key} = {value}\n" for key, value in keys.items()).encode() + suffix
    )
    with suppress(InputError):
        assert read_job(job_file).command_name == command_name
