"""Chains: bounded channels with overflow policies. This layer runs no task of its own."""
