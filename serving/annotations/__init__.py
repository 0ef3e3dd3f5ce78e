"""The annotation log, which is the source of truth for a pool's labels, rejections, skips and classes.

A step is one call by one annotator, and holds events. `classes` and `rules` derive the current state from
the events that are not revoked. `log` appends steps, and stores that state in the same transaction.
"""
