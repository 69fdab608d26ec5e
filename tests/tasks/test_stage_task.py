"""Stage tasks in a user's own flow."""

import gc
import weakref
from dataclasses import dataclass

import pytest
from prefect import flow
from prefect.flow_engine import run_flow

from manyfit.errors import InputError
from manyfit.tasks.connection import connect_to_prefect
from manyfit.tasks.errors import ServiceError
from manyfit.tasks.stage_task import stage_task
from tests.waiting import wait_until


class UntraversableList(list):
    def __iter__(self):
        raise AssertionError("the argument was traversed")

    def __reduce_ex__(self, protocol):
        raise AssertionError("the argument was pickled")


@dataclass
class Payload:
    rows: list


@stage_task(name="wrap rows")
def wrap_rows(payload, *, rows):
    assert payload.rows is rows
    return Payload([])


def test_a_stage_does_not_traverse_copy_or_retain_its_arguments_and_result(prefect_client):
    def call_stage():
        payload = Payload(UntraversableList([1]))
        return weakref.ref(payload), weakref.ref(wrap_rows(payload, rows=payload.rows))

    def count_retained_calls(calls):
        gc.collect()
        return sum(any(reference() is not None for reference in call) for call in calls)

    @flow
    def call_stages():
        calls = [call_stage() for _ in range(6)]
        # Prefect's background services occasionally keep the context of one task run alive.
        wait_until(lambda: count_retained_calls(calls) <= 1, timeout=20, interval=0.5)

    with connect_to_prefect():
        call_stages()


@pytest.mark.parametrize(
    ("is_deployed", "error_type", "expected_attempt_count"),
    [(True, ServiceError, 4), (True, InputError, 1), (False, ServiceError, 1)],
)
def test_only_deployment_runs_retry_and_only_transient_errors(
    prefect_client, is_deployed, error_type, expected_attempt_count
):
    attempts = []

    @stage_task(name="raise error", retry_delay_seconds=0)
    def raise_error():
        attempts.append(None)
        raise error_type("failed")

    @flow
    def call_stage():
        raise_error()

    flow_run = None
    if is_deployed:
        flow_id = prefect_client.create_flow(call_stage)
        deployment_id = prefect_client.create_deployment(flow_id, "retries")
        flow_run = prefect_client.create_flow_run_from_deployment(deployment_id)
    with connect_to_prefect(), pytest.raises(error_type):
        run_flow(call_stage, flow_run=flow_run)
    assert len(attempts) == expected_attempt_count
