"""The resizable worker pool, and how one call is made."""
