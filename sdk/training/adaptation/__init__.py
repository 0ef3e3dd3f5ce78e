"""Fine-tuning of the backbone on one job, and the estimate of its gain in accuracy."""
