"""Simulated labelling jobs, oracles and losses for meta-training heads and policies."""
