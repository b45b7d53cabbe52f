"""Plumbing that knows nothing of fairness: hooks, ranks, modes, warnings, a small network and the saved format."""
