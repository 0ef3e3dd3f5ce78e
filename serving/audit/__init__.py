"""Confidence bounds on the accuracy of a pool's results, from answers on randomly sampled items.

An audit freezes the result of every item that has no verified label, and shuffles those items once. They
are a stratum. Items that come later are frozen into further strata. Draws take each stratum in its order,
through no strategy and no filter, and keep the same fraction of every stratum drawn.
"""
