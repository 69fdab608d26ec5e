"""The version of manyfit."""

__version__ = "0.3.0"
