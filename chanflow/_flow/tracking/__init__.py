"""Knowing which source items are done, and acknowledging or saving that."""
