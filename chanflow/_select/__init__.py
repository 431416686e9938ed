"""Waiting on several chains at once."""
