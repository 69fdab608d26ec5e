"""Features of region hypotheses in aerial images, and their IoU with the ground truth."""
