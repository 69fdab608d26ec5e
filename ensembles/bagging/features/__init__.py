"""Transformations between a table's encoded columns and the inputs of members."""
