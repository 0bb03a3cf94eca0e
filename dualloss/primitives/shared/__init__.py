"""The primitives' plain forms, and what their fast paths share."""
