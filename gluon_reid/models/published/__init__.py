"""Other projects' weights: where they are, how their files are read, and whose they are."""
