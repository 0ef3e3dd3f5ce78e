"""Errors, limits, label rules and array types for training, serving and the client. None imports torch."""
