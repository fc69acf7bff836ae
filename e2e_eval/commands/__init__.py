"""The public Python API: one file a command."""
