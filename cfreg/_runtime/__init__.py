"""What torch's ways of running need from us: hooks, ranks, modes, warnings, the saved format, a lean network."""
