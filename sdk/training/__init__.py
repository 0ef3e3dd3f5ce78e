"""Training of backbones, heads and policies, and the run directories that store the results."""
