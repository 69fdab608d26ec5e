"""The HTTP application of `manyfit serve`."""
