"""The typed base classes, their views and the batch fetch. Nothing here knows a file format."""
