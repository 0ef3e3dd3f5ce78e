"""Backends that run the backbone, one for each combination of device and runtime."""
