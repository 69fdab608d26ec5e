"""What a job found, as a summary of plain data and as pages drawn from it."""
