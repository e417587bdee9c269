"""Images of text."""
