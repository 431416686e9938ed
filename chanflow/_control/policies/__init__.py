"""Policies: numbers in, decision out. Nothing here knows of trio."""
