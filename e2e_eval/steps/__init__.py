"""Changes to a model: one file a step."""
