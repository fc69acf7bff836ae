"""How samples are fed to a variant and scored: one file a task."""
