"""Distances, kernels and classifiers over several descriptors (views) of the same items."""
