"""Plans a chain as stages, and runs them."""
