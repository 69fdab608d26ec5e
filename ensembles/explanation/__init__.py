"""Explanations of a fitted bag by input column, for any mix of members."""
