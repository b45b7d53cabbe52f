"""A suite is a module with `jobs(size)`, `run(**job)` and `section(results, figures)`, its page of results."""

from types import ModuleType

from . import (
    attributes,
    blind,
    budgets,
    calibration,
    continuous,
    cost,
    defaults,
    erasure,
    figure3,
    loops,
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
        blind,
        budgets,
        defaults,
        loops,
        outcomes,
        trees,
        attributes,
        memorisation,
        repair,
        peers,
        erasure,
        figure3,
        strata,
        continuous,
        calibration,
        planning,
        sensitivity,
        cost,
    )
}
