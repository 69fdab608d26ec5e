"""Bagging: ensembles whose members train on samples of a table's rows."""

MAX_MEMBERS = 10_000
