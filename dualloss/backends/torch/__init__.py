"""torch's ops."""
