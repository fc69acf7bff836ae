"""Numerical code alone."""
