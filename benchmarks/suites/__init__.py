"""A suite is a module with `jobs(size)`, `run(**job)` and `section(results, figures)`, its page of results."""

from types import ModuleType

from . import (
    ablations,
    attributes,
    blind,
    budgets,
    calibration,
    continuous,
    cost,
    erasure,
    figure3,
    loops,
    memorisation,
    panel,
    peers,
    planning,
    published,
    quantity,
    repair,
    strata,
    trees,
)

SUITES: dict[str, ModuleType] = {
    module.__name__.rpartition(".")[2]: module
    for module in (
        panel,
        ablations,
        blind,
        budgets,
        loops,
        trees,
        attributes,
        quantity,
        memorisation,
        repair,
        peers,
        erasure,
        figure3,
        published,
        strata,
        continuous,
        calibration,
        planning,
        cost,
    )
}
