"""Classifiers that adapt to the neighborhood of each query or training item."""
