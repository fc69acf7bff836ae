"""The places where a model runs an operation, and putting another function there.

Only instances are changed, so two variants of one model never disturb each other.
"""
