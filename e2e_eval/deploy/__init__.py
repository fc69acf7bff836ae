"""The exported folder: writing a variant to it, and making the same variant from it."""
