"""Support vector machines on a precomputed kernel matrix."""
