"""The steps that users put in a chain."""
