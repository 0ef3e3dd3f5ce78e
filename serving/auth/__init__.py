"""Access control: its settings, and authentication of callers."""
