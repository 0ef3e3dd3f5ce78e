"""Evaluation of the paper's few-shot episodes through a running service."""
