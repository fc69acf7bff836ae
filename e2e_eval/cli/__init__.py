"""Typer commands and terminal output. No logic, and nothing heavy at import."""
