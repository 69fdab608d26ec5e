"""Migrations from format version 1 to format version 2."""
