"""All that is particular to a torch loop: hooks, ranks, modes, the order of the user's calls, and held-out rows."""
