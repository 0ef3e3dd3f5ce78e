"""An active-learning loop for Label Studio, over its REST API.

The project is the loop's only state, and each poll reads all its tasks. So the loop can stop at any time,
and an edited or deleted annotation takes effect at the next poll.
"""
