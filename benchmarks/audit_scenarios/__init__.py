"""The scenarios of `benchmarks.audit`. Each is a function that runs one audit with a simulated annotator."""
