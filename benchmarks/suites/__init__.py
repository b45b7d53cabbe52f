"""A suite is a module with `jobs(size)`, `run(**job)` and `section(results, figures)`, its part of the results page."""

from types import ModuleType

from . import (
    calibration,
    continuous,
    cost,
    defaults,
    figure3,
    memorisation,
    outcomes,
    peers,
    planning,
    repair,
    sensitivity,
    strata,
    trees,
)

SUITES: dict[str, ModuleType] = {
    module.__name__.rpartition(".")[2]: module
    for module in (
        defaults,
        outcomes,
        trees,
        memorisation,
        repair,
        peers,
        figure3,
        strata,
        continuous,
        calibration,
        planning,
        sensitivity,
        cost,
    )
}
