"""Images labelled by class, and images without labels."""
