"""Helpers with no knowledge of chains: option checks, turns and error handling."""
