"""Connecting to a Dask cluster or starting a local one, and monitoring its workers."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

lazy from dask.system import CPU_COUNT
lazy from distributed import Client, Scheduler, SpecCluster, Worker, get_client

from manyfit.errors import InputError
from manyfit.parallel import raise_if_cancelled
from manyfit.tasks.compatibility import admit_workers, check_scheduler, get_resource_name
from manyfit.tasks.environment import read_seconds_variable
from manyfit.tasks.errors import ServiceError
from manyfit.urls import redact_urls

CONNECT_TIMEOUT_SECONDS = 20
DEFAULT_WORKER_TIMEOUT_SECONDS = 40


@dataclass(frozen=True)
class WorkerPool:
    """The compatible workers of a cluster at one moment."""

    addresses: list[str]  # of the workers that accept new tasks
    thread_count: int  # of those workers
    stalled_addresses: list[str]  # of the workers that are paused for memory and execute nothing
    is_replaced: bool  # whether every worker has joined since the previous poll


class Cluster:
    """The scheduler at `address`, or else the current Dask client, or else a local cluster."""

    def __init__(self, address: str | None) -> None:
        self.required_resources: dict[str, int] = {}  # by every task
        self._address = address and redact_urls(address)  # Dask takes no credentials from it
        self._client: Client | None = None
        self._exit_stack = ExitStack()

    def connect(self) -> Client:
        """Return a running client, reconnecting if the connection to the scheduler was lost."""
        if self._client is None or self._client.status != "running":
            self.close()
            self._client = self._create_client()
        return self._client

    def close(self) -> None:
        """Close the client and the local cluster, if this object created them."""
        self._client = None
        self._exit_stack.close()

    def wait_for_workers(
        self, client: Client, should_return: Callable[[], bool] = lambda: False
    ) -> WorkerPool:
        """Admit new workers, and wait until one accepts tasks or `should_return()` is true.

        Raise `ServiceError` after MANYFIT_WORKER_WAIT seconds. Dask itself has no timeout.
        """
        timeout = get_worker_timeout()
        deadline, demand, is_replaced = time.monotonic() + timeout, None, False
        while True:
            raise_if_cancelled()
            workers = _describe_workers(client)
            new_addresses = [
                address
                for address, worker in workers.items()
                if not worker["resources"].keys() >= self.required_resources.keys()
            ]
            if new_addresses:
                is_replaced |= len(new_addresses) == len(workers)
                admit_workers(client, new_addresses)
                workers = _describe_workers(client)
            pool = self._build_pool(workers, is_replaced)
            paused_count = sum(worker["status"] == "paused" for worker in workers.values())
            if pool.addresses or should_return():
                return pool
            if paused_count > len(pool.stalled_addresses):  # a running task may yet free memory
                deadline = time.monotonic() + timeout
            elif time.monotonic() > deadline:
                raise _make_timeout_error(client.scheduler.address, pool, timeout)
            demand = demand or client.submit(int, pure=False)  # makes an adaptive cluster scale up
            time.sleep(0.2)

    def _build_pool(self, workers: dict[str, Any], is_replaced: bool) -> WorkerPool:
        addresses, stalled_addresses = [], []
        for address, worker in workers.items():
            if not worker["resources"].keys() >= self.required_resources.keys():
                continue
            is_executing = worker["metrics"].get("task_counts", {}).get("executing")
            if worker["status"] == "running":
                addresses.append(address)
            elif worker["status"] == "paused" and not is_executing:
                stalled_addresses.append(address)
        thread_count = sum(workers[address]["nthreads"] for address in addresses)
        return WorkerPool(addresses, thread_count, stalled_addresses, is_replaced)

    def _create_client(self) -> Client:
        client: Client | None
        if self._address:
            client = _connect_to_scheduler(self._address)
            self._exit_stack.callback(client.close, timeout=5)
        elif not (client := _get_current_client()):
            self.required_resources = {}
            return _start_local_cluster(self._exit_stack)
        self.required_resources = {get_resource_name(): 1}
        check_scheduler(client)
        self.wait_for_workers(client)
        return client


def get_worker_timeout() -> float:
    """Return the number of seconds for which a cluster may have no usable worker."""
    return read_seconds_variable("MANYFIT_WORKER_WAIT", DEFAULT_WORKER_TIMEOUT_SECONDS)


def _describe_workers(client: Client) -> dict[str, Any]:
    if client.status != "running":
        raise ServiceError("the connection to the Dask scheduler was lost.")
    return dict(client.scheduler_info(n_workers=-1)["workers"])


def _make_timeout_error(address: str, pool: WorkerPool, timeout: float) -> ServiceError:
    if pool.stalled_addresses:
        return ServiceError(
            f"the Dask worker at {pool.stalled_addresses[0]} has been paused for {timeout:g} s "
            "because its memory is nearly full, and no other worker is available; start the "
            "workers with a higher --memory-limit or fewer threads."
        )
    return ServiceError(
        f"the Dask scheduler at {address} has had no workers for {timeout:g} s; start some with "
        f"`dask worker {address}`, or increase MANYFIT_WORKER_WAIT."
    )


def _connect_to_scheduler(address: str) -> Client:
    try:
        return Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (ValueError, TypeError) as error:
        raise InputError(f'--cluster "{address}": {error}; write it as tcp://host:8786') from None
    except (OSError, RuntimeError) as error:
        cause = error.__cause__ or error
        raise ServiceError(f"cannot connect to a Dask scheduler at {address}: {cause}") from None


def _get_current_client() -> Client | None:
    with suppress(ValueError):
        return get_client()
    return None


def _start_local_cluster(exit_stack: ExitStack) -> Client:
    """Start one in-process worker: the kernels release the GIL, and threads share the data."""
    logger = logging.getLogger("distributed")  # its INFO messages would flood the run's log
    exit_stack.callback(logger.setLevel, logger.level)
    logger.setLevel(logging.WARNING)
    # LocalCluster would either import Bokeh for the worker or listen on every interface.
    options = {"protocol": "inproc://", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    # The worker shares the flow's process, whose memory it cannot spill.
    worker_options = options | {"nthreads": CPU_COUNT, "memory_limit": 0}
    cluster = SpecCluster(
        scheduler={"cls": Scheduler, "options": options | {"port": 0}},
        workers={0: {"cls": Worker, "options": worker_options}},
        silence_logs=logging.CRITICAL,
    )
    exit_stack.enter_context(cluster)
    cluster.sync(_stop_http_servers, cluster)
    client = Client(cluster, set_as_default=False)
    exit_stack.callback(client.close)
    return client


async def _stop_http_servers(cluster: SpecCluster) -> None:
    """Close the HTTP ports, which Dask always opens and which have no authentication."""
    for node in (cluster.scheduler, *cluster.workers.values()):
        node.http_server.stop()
