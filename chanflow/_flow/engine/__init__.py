"""Where a flow's calls run, and how a run begins and ends."""
