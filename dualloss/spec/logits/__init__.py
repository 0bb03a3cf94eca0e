"""Heads, targets, and the lazy logits that a classifier's formula takes."""
