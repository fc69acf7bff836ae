"""The `Bench`: worker processes, interleaved timing, and a cache of finished work."""
