"""Pascal VOC's XML files."""
