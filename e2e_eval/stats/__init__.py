"""Budgets, bounds, verdicts, speed-ups and the Pareto front. `docs/verdicts.md` gives the method."""
