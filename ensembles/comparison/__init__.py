"""Comparing the methods of combining descriptors on the same splits."""
