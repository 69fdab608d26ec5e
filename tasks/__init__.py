"""Prefect tasks, the Dask executor, the result cache and the local Prefect server."""

import os

# Prefect sends usage analytics on import unless this is already set.
os.environ.setdefault("DO_NOT_TRACK", "1")
