"""Readers of tables, annotation tool exports, box files, class directories and job files."""
