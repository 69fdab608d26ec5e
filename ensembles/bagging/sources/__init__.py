"""Table sources: where the training rows of members come from."""
