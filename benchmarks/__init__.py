"""Accuracy, validity and speed benchmarks, which are not installed. Run `python -m benchmarks.NAME`."""
