"""The Numba code that writes pixels."""
