"""Ganeti's cluster score, and the search behind ``rebalance --by ganeti``."""
