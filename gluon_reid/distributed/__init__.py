"""Several machines: a launcher for training, and embedding on Ray Data."""
