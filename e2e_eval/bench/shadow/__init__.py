"""The shadow pass: a kernel beside the original, on a model's real activations. It runs in a worker."""
