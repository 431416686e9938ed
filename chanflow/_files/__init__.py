"""Reading and writing files. Everything here blocks, and knows nothing of trio."""
