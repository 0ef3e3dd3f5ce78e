"""General-purpose utilities for files, processes, progress output and statistics."""
