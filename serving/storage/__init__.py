"""Persistent storage of pools in SQLite. No other package queries a pool's database."""
