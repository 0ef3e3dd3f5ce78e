"""The sources from which a job's items are read."""
