"""Data set loaders, and samplers of episodes and simulated tasks. No module here imports torch."""
