"""Models as they run: loading one, finding its parts, and the loops that drive it."""
