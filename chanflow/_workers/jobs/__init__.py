"""Numbering a chain's items as jobs for a pool, and putting their outcomes in order."""
