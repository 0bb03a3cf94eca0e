"""The primitives' fast paths in torch."""
