"""Detecting differences between new rows and the rows that a model was trained on."""
