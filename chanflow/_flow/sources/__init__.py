"""Where the items of a flow come from."""
