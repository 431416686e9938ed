"""What runs in another process, and what travels there. Nothing here imports trio."""
