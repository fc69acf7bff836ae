# The unmodified model.
steps: []
