"""A suite is a module with `jobs(size)`, `run(**job)` and `section(results, figures)`, its part of the results page."""

from types import ModuleType

from . import calibration, continuous, cost, defaults, figure3, memorisation, peers, planning, strata

SUITES: dict[str, ModuleType] = {
    module.__name__.rpartition(".")[2]: module
    for module in (defaults, peers, figure3, strata, continuous, memorisation, calibration, planning, cost)
}
