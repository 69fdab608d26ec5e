"""Applying a saved model to new data."""
