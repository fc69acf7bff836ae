"""A run's record as a statement, a page, Markdown, CSV and a plot. Nothing here loads a model."""
