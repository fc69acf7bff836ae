"""What is stored or crosses a process. Nothing here imports torch."""
