"""Which recipe next, and when to stop. It sees the `Bench` protocol, never a model."""
