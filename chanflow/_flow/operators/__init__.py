"""What each stage means, one to a file. They are synchronous, and know nothing of trio."""
