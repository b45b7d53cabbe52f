"""Baselines, data and sweeps. Run `python -m benchmarks --help`. Not part of the wheel."""
