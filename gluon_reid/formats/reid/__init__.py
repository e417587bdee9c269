"""Re-ID sets: benchmarks, folders, manifests and tracks."""
