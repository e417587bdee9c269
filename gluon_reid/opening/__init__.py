"""The table of formats, and what it serves: `open_any`, `open_reid` and `convert`."""
