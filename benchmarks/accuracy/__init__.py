"""Accuracy benchmarks. Each module is a command, such as `-m benchmarks.accuracy.tables`."""
