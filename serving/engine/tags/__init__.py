"""The engine's operations on multi-label snapshots."""
