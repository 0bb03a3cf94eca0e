"""Runs a job in torch."""
