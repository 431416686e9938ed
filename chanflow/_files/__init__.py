"""Reading text files. Everything here blocks, and knows nothing of trio."""
