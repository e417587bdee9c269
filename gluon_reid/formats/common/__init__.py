"""What the formats share: listing images, resolving paths and naming splits."""
