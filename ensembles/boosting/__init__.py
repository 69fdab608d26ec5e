"""Boosting of SVMs over several descriptors of the same items."""
