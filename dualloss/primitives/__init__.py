"""Whole algorithms with fast paths of their own: a head's log-sum-exp, and CTC's sum."""
