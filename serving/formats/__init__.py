"""Label file readers and result writers."""
