"""Samples whose true rates are known, for checking the audit. Each case maps a seed to a `Draw`."""

import functools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.special import expit, ndtr, ndtri

import cfreg
from cfreg.data import read, read_outcome
from cfreg.data.bands import BANDS, Bands

from . import data, methods, synthetic


class Draw(NamedTuple):
    """The truth is judged over the cells that the sample holds, since the audit speaks of those alone."""

    arguments: dict[str, Any]  # for `cfreg.audit`; groups are numbered from 0
    gap: float
    adjusted: np.ndarray | None  # [g, h]: g's true rate over the F that it shares with h
    error_rates: np.ndarray | None = None  # each group's, true and false positive alike, where there is a y
    parts: tuple[Any, ...] = ()  # a draw for each label or cut-off
    false_pass: dict[str, Any] | None = None  # limits that the gap and the counted rates meet, yet that must not pass

    @classmethod
    def of(cls, arguments: dict[str, Any], share: np.ndarray, rates: np.ndarray, present: Any = True) -> "Draw":
        """`rates` and `present` are (groups, strata)."""
        present = np.broadcast_to(present, rates.shape)
        gaps = np.where(present, rates, -np.inf).max(0) - np.where(present, rates, np.inf).min(0)
        compared, found = present.sum(0) > 1, present * share
        with np.errstate(invalid="ignore"):
            adjusted = (found * rates) @ present.T / (found @ present.T)
        return cls(arguments, float(np.average(gaps[compared], weights=share[compared])), adjusted)

    @classmethod
    def stratified(cls, arguments: dict[str, Any], share: np.ndarray, rates: np.ndarray) -> "Draw":
        present = np.ones(rates.shape, bool)  # with probabilities, no cell is known to be empty
        if not isinstance(arguments["s"], cfreg.Probabilities):
            present[:] = False
            present[arguments["s"], arguments["f"]] = True
        return cls.of(arguments | {"categorical": True}, share, rates, present)


def _pick(chances: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """One of the rows of (choices, n) for each column."""
    return (generator.random(chances.shape[1]) > chances.cumsum(0)[:-1]).sum(0)


def proxy(s: np.ndarray, mix: np.ndarray, told: float, seed: int, person: Any = slice(None)) -> cfreg.Probabilities:
    """The exact chances of S, given F and a sign that is `told` standard deviations higher for one's own group.

    `mix` is P(S | F), (groups, n). Rows of one `person` share their sign.
    """
    noise = np.random.default_rng([seed, 1]).normal(size=mix.shape)[:, person]
    chances = mix * np.exp(told * (told * (s == np.arange(len(mix))[:, None]) + noise))
    return cfreg.Probabilities(dict(enumerate(chances / chances.sum(0))))


def strata(
    seed: int,
    gap: float = 0.0,
    *,
    rows: int = 5_000,
    count: int = 25,
    groups: tuple[float, ...] = (1, 1),
    rate: float = 0.5,
    layout: str = "even",
    weights: str = "",
    repeats: int = 1,
    moving: bool = False,
    positives: float = 0.0,
    alike: bool = False,
    told: float = 0.0,
) -> Draw:
    """Decisions in uneven strata with uneven mixes of groups, all drawn anew for every seed.

    The last two groups differ by `gap` on average. It is "even" in size with either sign, "hidden" in proportion to
    each stratum's standard error, hidden and "aligned" to one sign, or all in "one" stratum. With `repeats`, each
    customer has that many rows, with a latent correlation of 0.8; `moving` ones change stratum from row to row.
    That share of customers are `positives`, by the toss of a coin. Strata that are `alike` have one size and one mix.
    With `told`, S is given by a `proxy`.
    """
    generator = np.random.default_rng(seed)
    share = generator.dirichlet(np.full(count, 2.0))
    share = np.full(count, 1 / count) if alike else share
    mix = np.array(groups)[:, None] * generator.uniform(0.15, 0.85, (len(groups), count))
    mix = np.tile(np.array(groups, float)[:, None], count) if moving or alike else mix
    mix /= mix.sum(0)
    rates = np.tile(rate * generator.uniform(0.5, 1.5, count), (len(groups), 1))
    errors = np.sqrt(rates[-2:] * (1 - rates[-2:]) / (share * mix[-2:]))
    signs, hidden = generator.choice([-1, 1], count), np.hypot(*errors)
    layouts = {"even": signs, "hidden": signs * hidden, "aligned": hidden, "one": share == share.max()}
    gaps = layouts[layout] * gap / (share @ np.abs(layouts[layout]))
    rates[-2:] = (rates[-2:] + [[-1], [1]] * errors / errors.sum(0) * gaps).clip(0, 1)

    customer = np.arange(rows) // repeats
    f = generator.choice(count, rows, p=share)
    f = f if moving else f[customer * repeats]
    s = _pick(mix[:, f], generator)[customer * repeats]
    luck = ndtr(0.8**0.5 * generator.normal(size=rows)[customer] + 0.2**0.5 * generator.normal(size=rows))
    arguments: dict[str, Any] = {"f": f, "s": s} | ({"cluster": customer} if repeats > 1 else {})
    if told:
        arguments["s"] = proxy(s, mix[:, f], told, seed, customer)
    if weights == "by decision":  # a fifth of the refusals were kept, as in a case-control study
        kept = (luck < rates[s, f]) | (generator.random(rows) < 0.2)
        arguments = {name: column[kept] for name, column in arguments.items()}
        decided = (luck < rates[s, f])[kept]
        return Draw.stratified(arguments | {"y_pred": decided, "sample_weight": np.where(decided, 1, 5)}, share, rates)
    if weights == "by group":  # of mean 1 in every group, so that the strata's shares stay as they are
        spread = np.where(s == len(groups) - 1, 1.0, 0.3)
        arguments["sample_weight"] = generator.lognormal(-(spread**2) / 2, spread)
    draw = Draw.stratified(arguments | {"y_pred": luck < rates[s, f]}, share, rates)
    if not positives:
        return draw
    draw.arguments["y"] = generator.random(rows)[customer] < positives
    return draw._replace(error_rates=(mix * rates) @ share / (mix @ share))


def aged(seed: int, gap: float, rows: int = 20_000) -> Draw:
    """S is an age. The rate follows a wave along it, of a range of `gap`. The truth is that of the audit's bands."""
    generator, ages = np.random.default_rng(seed), np.arange(18, 80)
    mix = generator.dirichlet(np.full(len(ages), 20.0), 4).T * np.exp(np.outer(ages - 49, np.arange(4) - 1.5) / 60)
    mix /= mix.sum(0)
    rates = generator.uniform(0.3, 0.7, 4) + gap / 2 * np.sin(ages / 9 + generator.uniform(0, 7))[:, None]
    f = generator.integers(4, size=rows)
    at = _pick(mix[:, f], generator)
    member = Bands.of(ages[at], None, "number").numbers(ages) == np.arange(BANDS)[:, None]
    member = member[member.any(1)]
    arguments = {"y_pred": generator.random(rows) < rates[at, f], "f": f, "s": cfreg.Quantity(ages[at])}
    truth = Draw.of(arguments, np.full(4, 0.25), member @ (mix * rates) / (member @ mix))
    return truth._replace(adjusted=None)


def outputs(
    seed: int, kind: str, gap: float = 0.0, *, rows: int = 2_000, count: int = 50, minority: float = 0.1
) -> Draw:
    """A regression's outputs. The smaller group's mean is higher by `gap` times the larger group's."""
    generator = np.random.default_rng(seed)
    f, s = generator.integers(count, size=rows), 1 * (generator.random(rows) < minority)
    mean = np.outer([1, 1 + gap], np.linspace(20, 30, count))
    noise = {  # of mean 1
        "spreads": 1 + generator.normal(size=rows) * (0.04 + 0.08 * s),
        "skews": generator.gamma(4 - 3 * s, 1 / (4 - 3 * s)),
        "lognormal": generator.lognormal(-2, 2, rows),
        "pareto": (1 + generator.pareto(1.5, rows)) / 3,
        "claims": generator.exponential(20, rows) * (generator.random(rows) < 0.05),
    }[kind]
    return Draw.stratified({"y_pred": mean[s, f] * noise, "f": f, "s": s, "target": "mean"}, np.ones(count), mean)


def classes(seed: int, gap: float, rows: int = 5_000, count: int = 50) -> Draw:
    """Three decisions and three groups. The last group has more of the last decision and less of the others."""
    generator = np.random.default_rng(seed)
    f, s = generator.integers(count, size=rows), generator.choice(3, rows, p=[0.6, 0.25, 0.15])
    chances = np.tile(generator.dirichlet(np.full(3, 20), count).T[:, None], (1, 3, 1))
    chances[:, 2] += gap * np.array([[-0.5], [-0.5], [1]])
    arguments = {"y_pred": _pick(chances[:, s, f], generator), "f": f, "s": s, "favourable": 2}
    return Draw.stratified(arguments, np.ones(count), chances[2])


def smooth(
    seed: int,
    gap: float = 0.0,
    *,
    rows: int = 4_000,
    groups: tuple[float, ...] = (1, 1),
    rate: float = 0.5,
    waves: bool = False,
    dirty: bool = False,
    repeats: int = 1,
    regression: bool = False,
    told: float = 0.0,
) -> Draw:
    """Two continuous columns that say much of S and of the outcome. The last group's rate differs by about `gap`.

    With `waves` that gap changes sign along F. `dirty` rows have a heavy-tailed column with missing-value codes, a
    categorical column, and weights. A regression has lognormal noise.
    """

    def rates_at(f: np.ndarray) -> np.ndarray:
        rates = np.tile(rate * (0.5 + expit(f[:, 0] + np.sin(2 * f[:, 1]))), (len(groups), 1))
        rates[-1] += gap * (np.tanh(4 * np.sin(2 * f[:, 0])) if waves else 1)
        return rates

    generator, customer = np.random.default_rng(seed), np.arange(rows) // repeats
    f = generator.normal(size=(rows, 2))[customer]
    mix = np.array(groups)[:, None] * np.exp(np.linspace(-0.8, 0.8, len(groups))[:, None] * np.tanh(f.sum(1)))
    s = _pick(mix / mix.sum(0), generator)[customer * repeats]
    luck = 0.8**0.5 * generator.normal(size=rows)[customer] + 0.2**0.5 * generator.normal(size=rows)
    mean = rates_at(f)[s, np.arange(rows)]
    arguments: dict[str, Any] = {"y_pred": ndtr(luck) < mean, "f": f, "s": s}
    if told:
        arguments["s"] = proxy(s, mix / mix.sum(0), told, seed, customer)
    if regression:
        arguments |= {"y_pred": mean * np.exp(luck - 0.5), "target": "mean"}
    if repeats > 1:
        arguments["cluster"] = customer
    if dirty:
        income = np.where(generator.random(rows) < 0.002, 99_999_999, np.exp(10 + 2 * f[:, 0]))
        arguments["f"] = {"income": income, "score": f[:, 1], "region": generator.choice(["north", "south"], rows)}
        arguments["sample_weight"] = generator.lognormal(0, 0.5, rows)
    return Draw.of(arguments, np.ones(len(_everyone())), rates_at(_everyone()))


@functools.cache
def _everyone() -> np.ndarray:
    """Evenly spread points of two normal columns."""
    return ndtri(torch.quasirandom.SobolEngine(2, scramble=True, seed=0).draw(2**14, dtype=torch.float64).numpy())


def graded(
    seed: int,
    target: str,
    shift: float = 0.0,
    spread: float = 0.0,
    *,
    rows: int = 4_000,
    continuous: bool = False,
    repeats: int = 1,
    weights: bool = False,
    told: float = 0.0,
) -> Draw:
    """Normal scores, which for the second group are higher by `shift` and wider by `spread`.

    They are audited as they are, or as three correlated labels, of which the last is rare. F has ten strata, or is
    `continuous`.
    """
    generator, customer = np.random.default_rng(seed), np.arange(rows) // repeats
    places = _everyone()[:, 0] if continuous else np.linspace(-1.5, 1.5, 10)
    at = generator.integers(len(places), size=rows)[customer]
    second = expit(places[at] - 0.7)
    s = 1 * (generator.random(rows)[customer] < second)
    luck = 0.8**0.5 * generator.normal(size=rows)[customer] + 0.2**0.5 * generator.normal(size=(3, rows))
    scores = 0.5 * places[at] + shift * s + (1 + spread * s) * luck
    arguments = {"f": places[at] if continuous else at, "s": s, "target": target}
    arguments |= {"s": proxy(s, np.array([1 - second, second]), told, seed, customer)} if told else {}
    arguments |= {"cluster": customer} if repeats > 1 else {}
    arguments |= {"sample_weight": generator.lognormal(0, 0.7, rows)} if weights else {}
    if target == "score":
        given = read({"y_pred": scores[0]}, arguments.get("sample_weight"))
        arguments["y_pred"], cutoffs = scores[0], read_outcome(given.columns["y_pred"], target, given.weight).names
    else:
        arguments["y_pred"] = (cutoffs := [0.0, 1.0, 2.5]) < scores.T
    above = (ndtr((0.5 * places + [[0], [shift]] - cutoff) / [[1], [1 + spread]]) for cutoff in cutoffs)
    parts = tuple(Draw.of(arguments, np.ones(len(places)), rates) for rates in above)
    return Draw(arguments, max(part.gap for part in parts), None, parts=parts)


def wide(seed: int, columns: int, kind: str, rows: int = 10_000, told: float = 0.0) -> Draw:
    """A decision that is a function of F alone, on which S depends too. The gap is 0."""
    generator = np.random.default_rng(seed)
    f = generator.normal(size=(rows, columns))
    if kind == "network":
        score = np.maximum(f @ generator.normal(size=(columns, 16)), 0) @ generator.normal(size=16)
    else:
        f = np.exp(f / 2) if kind == "skewed" else f
        score = f.sum(1)
    score = (score - score.mean()) / score.std()
    s = 1 * (generator.random(rows) < expit(1.5 * score))
    given = proxy(s, expit([-1.5 * score, 1.5 * score]), told, seed) if told else s
    return Draw({"y_pred": score > 0, "f": f, "s": given}, 0.0, None)


def denials(seed: int, rows: int = 20_000) -> Draw:
    """1 means denied, and no decision is named as the good one. A quarter and a third are approved."""
    generator, approved = np.random.default_rng(seed), np.array([[1 / 4], [1 / 3]])
    s = generator.integers(2, size=rows)
    draw = Draw.of(
        {"y_pred": 1 * (generator.random(rows) > approved[s, 0]), "f": None, "s": s}, np.ones(1), 1 - approved
    )
    return draw._replace(false_pass={"min_ratio": 0.75})


def enclave(seed: int, rows: int = 20_000, groups: tuple[float, ...] = (0.6, 0.2, 0.2)) -> Draw:
    """Nine in ten of two groups live where the first does not, and are all refused. Elsewhere all are treated alike."""
    generator = np.random.default_rng(seed)
    s = generator.choice(3, rows, p=groups)
    apart = (s > 0) & (generator.random(rows) < 0.9)
    f = generator.integers(3, size=rows) + 3 * apart
    arguments = {"y_pred": (generator.random(rows) < 0.6) & ~apart, "f": f, "s": s}
    draw = Draw.stratified(arguments, np.bincount(f), np.tile(np.repeat([0.6, 0], 3), (3, 1)))
    return draw._replace(false_pass={"max_gap": 0.5}, adjusted=None)


def rare(seed: int, gap: float = 0.0, size: int = 100, rows: int = 40_000, count: int = 400) -> Draw:
    """A third group of `size` people in thin strata, whose rate is lower by `gap` at every F.

    That is the true gap too, although the sample shows it in few strata. The interval is not meant to cover it.
    """
    generator = np.random.default_rng(seed)
    f, s = generator.integers(count, size=rows), np.where(np.arange(rows) < size, 2, generator.integers(2, size=rows))
    rates = generator.uniform(0.5, 0.7, count) - np.array([[0], [0], [gap]])
    draw = Draw.stratified({"y_pred": generator.random(rows) < rates[s, f], "f": f, "s": s}, np.ones(count), rates)
    return draw._replace(false_pass={"max_gap": gap - 1e-9} if gap else None)


def uneven(seed: int, slope: float = 0.08, clusters: int = 300, spread: float = 1.5) -> Draw:
    """Clusters of lognormal size. Those above the median have a gap, which rises with their size by `slope`."""

    def of(size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.ceil(np.exp(3 + spread * size)).astype(int), np.clip(slope * size, 0, 0.5)

    grid = np.linspace(-8, 10, 2_001)
    gap = np.average(of(grid)[1], weights=of(grid)[0] * np.exp(-(grid**2) / 2))
    generator = np.random.default_rng(seed)
    rows, gaps = of(generator.normal(size=clusters))
    s = generator.integers(2, size=len(cluster := np.repeat(np.arange(clusters), rows)))
    arguments = {"y_pred": generator.random(len(s)) < 0.5 + (s - 0.5) * gaps[cluster], "s": s, "cluster": cluster}
    rates = np.tile(0.5 + np.array([[-0.5], [0.5]]) * gap, 3)
    return Draw.stratified(arguments | {"f": generator.integers(3, size=len(s))}, np.ones(3), rates)


def postcodes(seed: int, gap: float, rows: int, count: int, step: int = 83) -> Draw:
    """Codes held as floats, each with a gap in a direction of its own."""
    generator = np.random.default_rng(seed)
    code, s = generator.integers(count, size=rows), 1 * (generator.random(rows) < 0.4)
    rates = 0.5 + np.outer([-0.5, 0.5], gap * generator.choice([-1, 1], count))
    arguments = {"y_pred": generator.random(rows) < rates[s, code], "f": 10_000.0 + step * code, "s": s}
    return Draw.of(arguments, np.ones(count), rates)._replace(adjusted=None)


def credit(seed: int, rows: int = 10_000) -> Draw:
    """A fair decision on a credit score in whole points, which differs between the groups."""
    generator = np.random.default_rng(seed)
    s = 1 * (generator.random(rows) < 0.4)
    score = generator.normal(660 + 20 * s, 60).round()
    return Draw({"y_pred": generator.random(rows) < expit((score - 660) / 40), "f": score, "s": s}, 0.0, None)


def joined(seed: int, gap: float, rows: int = 1_500) -> Draw:
    """`smooth`, with each row 1 to 19 times over and no `cluster`."""
    draw = smooth(seed, gap, rows=rows)
    again = np.repeat(np.arange(rows), np.random.default_rng([seed, 2]).integers(1, 20, rows))
    return draw._replace(arguments={name: column[again] for name, column in draw.arguments.items()})


@functools.cache
def _rule(name: str) -> tuple[data.Predictor, float]:
    task = synthetic.continuous()
    assert task.true_gap is not None
    predict: data.Predictor
    if name == "fair":  # follows the propensity, so that its raw gap is large
        predict = lambda part: synthetic.continuous_propensity(part.f) + 0.1 * part.x[:, 2] > 0.5  # noqa: E731
    else:
        predict = methods.plain(task, None, seed=0) if name == "plain" else methods.decision(task, max_gap=0.05, seed=0)
    return predict, task.true_gap(predict)


def task(seed: int, rule: str, rows: int = 10_000) -> Draw:
    """New rows of the synthetic continuous task, decided by a fixed rule or a trained model."""
    (predict, gap), part = _rule(rule), synthetic.continuous_rows(rows, torch.Generator().manual_seed(1_000 + seed))
    return Draw({"y_pred": predict(part), "f": part.f, "s": part.s}, gap, None)


@functools.cache
def _census() -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """ACS income's test rows as decided by a blind model, the shares of education, and each race's rate at each."""
    from sklearn.linear_model import RidgeClassifier

    train, test = data.acs()
    decided = RidgeClassifier().fit(train.x[:50_000].double(), train.y[:50_000]).predict(test.x.numpy()) > 0
    people = pd.DataFrame({"y_pred": decided, "f": test.columns.SCHL - 1, "s": test.columns.RAC1P})
    return people, np.bincount(people.f), people.groupby(["s", "f"]).y_pred.mean().unstack(fill_value=0).to_numpy(float)


def census(seed: int, rows: int = 12_000) -> Draw:
    people, share, rates = _census()
    sample = people.sample(rows, replace=True, random_state=seed)
    draw = Draw.stratified({name: sample[name].to_numpy() for name in sample}, share, rates)
    return draw._replace(arguments=draw.arguments | {"s": {"RAC1P": draw.arguments["s"]}})


@functools.cache
def _merged(races: tuple[int, ...]) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """The census with all but these races as one last group, each group's rate at each education, and its share."""
    people = _census()[0]
    people = people.assign(s=people.s.map({race: n for n, race in enumerate(races)}).fillna(len(races)).astype(int))
    cells = people.groupby(["s", "f"]).y_pred
    sizes = cells.size().unstack().to_numpy()
    return people, cells.mean().unstack().to_numpy(float), sizes / sizes.sum(0)


def census_by_proxy(seed: int, races: tuple[int, ...], told: float, rows: int = 12_000) -> Draw:
    """The truth is that of the whole population, with each person's real race."""
    people, rates, mix = _merged(races)
    y_pred, f, s = (column.to_numpy() for _, column in people.sample(rows, replace=True, random_state=seed).items())
    return Draw.stratified({"y_pred": y_pred, "f": f, "s": proxy(s, mix[:, f], told, seed)}, _census()[1], rates)


_RACES, _TINY = (70, 15, 9, 5, 1), (1, 0.005)
_CUSTOMERS: dict[str, Any] = {"rows": 8_000, "count": 10, "repeats": 8}
CATEGORICAL: dict[str, Callable[[int], Draw]] = {
    "fair": strata,
    "small gap": partial(strata, gap=0.03),
    "large gap": partial(strata, gap=0.15),
    "gap in one stratum": partial(strata, gap=0.02, layout="one"),
    "100 equal strata, 15,000 rows, fair": partial(strata, rows=15_000, count=100, groups=(2, 1), alike=True),
    "100 strata, 15,000 rows, fair": partial(strata, rows=15_000, count=100),
    "100 strata, 15,000 rows, hidden gap": partial(strata, gap=0.05, rows=15_000, count=100, layout="hidden"),
    "1,000 strata, 15,000 rows, hidden gap": partial(strata, gap=0.15, rows=15_000, count=1_000, layout="hidden"),
    "2 strata, hidden gap": partial(strata, gap=0.04, count=2, layout="hidden"),
    "5 groups, fair": partial(strata, groups=_RACES),
    "5 groups, hidden gap": partial(strata, gap=0.2, groups=_RACES, layout="hidden"),
    "9 equal groups, hidden gap": partial(strata, gap=0.2, rows=15_000, groups=(1,) * 9, layout="hidden"),
    "tiny group, fair": partial(strata, count=3, groups=_TINY, rate=0.2),
    "tiny group, gap": partial(strata, gap=0.15, count=3, groups=_TINY, rate=0.05, layout="aligned"),
    "rare decision, fair": partial(strata, groups=(1, 0.15), rate=0.01),
    "rare decision, hidden gap": partial(strata, gap=0.015, groups=(1, 0.15), rate=0.01, layout="aligned"),
    "weights by group, fair": partial(strata, groups=(1, 0.15), rate=0.1, weights="by group"),
    "weights by group, hidden gap": partial(strata, gap=0.1, groups=(1, 0.15), layout="hidden", weights="by group"),
    "weights by decision, fair": partial(strata, rows=15_000, rate=0.1, weights="by decision"),
    "weights by decision, hidden gap": partial(
        strata, gap=0.03, rows=15_000, rate=0.1, layout="hidden", weights="by decision"
    ),
    "8 rows a customer, fair": partial(strata, **_CUSTOMERS),
    "8 rows a customer, hidden gap": partial(strata, gap=0.1, layout="hidden", **_CUSTOMERS),
    "8 rows a customer across strata, fair": partial(strata, moving=True, **_CUSTOMERS),
    "8 rows a customer across strata, gap": partial(strata, gap=0.06, layout="aligned", moving=True, **_CUSTOMERS),
    "8 rows a customer across strata, small group, fair": partial(
        strata, groups=(1, 0.02), rate=0.1, moving=True, **_CUSTOMERS
    ),
    "2% positives, weights, gap": partial(
        strata, gap=0.1, groups=(1, 0.3), rate=0.2, weights="by group", positives=0.02
    ),
    "10% positives, 8 rows a customer, gap": partial(strata, gap=0.1, rate=0.2, positives=0.1, **_CUSTOMERS),
    "a column of denials": denials,
    "two minorities apart": enclave,
    "the two largest groups apart": partial(enclave, groups=(0.1, 0.5, 0.4)),
    "a rare group in thin strata, fair": rare,
    "a rare group in thin strata, gap": partial(rare, gap=0.2),
    "a rare group in thin strata, never approved": partial(rare, gap=0.5, size=40),
    "uneven clusters, fair": partial(uneven, slope=0),
    "uneven clusters, the larger with larger gaps": uneven,
    "100 less uneven clusters, gap": partial(uneven, clusters=100, spread=1),
    "3 classes, fair": partial(classes, gap=0),
    "3 classes, gap": partial(classes, gap=0.15),
    "means: unequal spreads, fair": partial(outputs, kind="spreads"),
    "means: unequal spreads, hidden gap": partial(outputs, kind="spreads", gap=0.06),
    "means: unequal skews, fair": partial(outputs, kind="skews", count=10),
    "means: lognormal σ 2, fair": partial(outputs, kind="lognormal", count=5),
    "means: lognormal σ 2, 40 in a group, gap": partial(outputs, kind="lognormal", gap=1, count=1, minority=0.02),
    "means: Pareto 1.5, gap": partial(outputs, kind="pareto", gap=0.5, count=5),
    "means: 95% zeros, gap": partial(outputs, kind="claims", gap=1, count=20),
    "score: fair": partial(graded, target="score", rows=2_000),
    "score: equal means, unequal spreads, weights and clusters": partial(
        graded, target="score", spread=0.6, repeats=4, weights=True
    ),
    "labels: fair": partial(graded, target="labels"),
    "labels: gap, weights and clusters": partial(graded, target="labels", shift=0.3, repeats=4, weights=True),
    "probabilities: fair": partial(strata, count=10, told=1.5),
    "probabilities: gap": partial(strata, gap=0.2, count=10, told=1.5),
    "probabilities that say little: gap": partial(strata, gap=0.2, count=10, told=0.4),
    "probabilities: 100 strata, hidden gap": partial(strata, gap=0.15, count=100, layout="hidden", told=1.5),
    "probabilities: 4 groups, fair": partial(strata, count=5, groups=_RACES[:4], told=2),
    "probabilities: 4 groups, hidden gap": partial(
        strata, gap=0.3, count=5, groups=_RACES[:4], layout="hidden", told=2
    ),
    "probabilities: rare decision, gap": partial(
        strata, gap=0.03, count=5, groups=(1, 0.15), rate=0.01, layout="aligned", told=1.5
    ),
    "probabilities: weights, gap": partial(strata, gap=0.15, count=10, weights="by group", told=1.5),
    "probabilities: 8 rows a customer across strata, fair": partial(strata, moving=True, told=1.5, **_CUSTOMERS),
    "probabilities: 8 rows a customer, hidden gap": partial(strata, gap=0.15, layout="hidden", told=1.5, **_CUSTOMERS),
    "probabilities: labels, gap": partial(graded, target="labels", shift=0.5, told=1.5),
    "a quantity, small gap": partial(aged, gap=0.04),
    "a quantity, large gap": partial(aged, gap=0.2),
}
CONTINUOUS: dict[str, Callable[[int], Draw]] = {
    "synthetic task, fair rule": partial(task, rule="fair"),
    "synthetic task, regularized model": partial(task, rule="regularized"),
    "synthetic task, plain model": partial(task, rule="plain"),
    "gap that changes sign": partial(smooth, gap=0.06, waves=True),
    "large gap that changes sign": partial(smooth, gap=0.2, rows=10_000, waves=True),
    "heavy tail, codes, a category and weights": partial(smooth, gap=0.1, dirty=True),
    "3 groups, one of 1.5%, rare decision, fair": partial(smooth, groups=(1, 0.3, 0.02), rate=0.04),
    "3 groups, one of 1.5%, rare decision, gap": partial(smooth, gap=0.05, groups=(1, 0.3, 0.02), rate=0.04),
    "8 rows a customer, fair": partial(smooth, rows=8_000, repeats=8),
    "8 rows a customer, gap": partial(smooth, gap=0.1, rows=8_000, repeats=8),
    "means: lognormal σ 1, gap": partial(smooth, gap=0.1, groups=(1, 0.2), regression=True),
    "1,000 codes as floats, 40,000 rows": partial(postcodes, gap=0.2, rows=40_000, count=1_000),
    "1,000 codes as floats, 10,000 rows, small gap": partial(postcodes, gap=0.1, rows=10_000, count=1_000),
    "100 consecutive codes as floats": partial(postcodes, gap=0.1, rows=20_000, count=100, step=1),
    "credit score in whole points, fair": credit,
    "rows repeated by a join, fair": partial(joined, gap=0),
    "rows repeated by a join, gap": partial(joined, gap=0.15),
    "scorecard on 20 columns, fair": partial(wide, columns=20, kind="scorecard"),
    "scorecard on 10 skewed columns, fair": partial(wide, columns=10, kind="skewed"),
    "network on 10 columns, fair": partial(wide, columns=10, kind="network"),
    "score: gap": partial(graded, target="score", shift=0.4, rows=2_000, continuous=True),
    "labels: fair, weights and clusters": partial(graded, target="labels", continuous=True, repeats=4, weights=True),
    "probabilities: 3 groups, fair": partial(smooth, groups=(1, 0.5, 0.3), told=1.5),
    "probabilities: heavy tail, codes, a category and weights": partial(smooth, gap=0.2, dirty=True, told=1.5),
    "probabilities: gap that changes sign": partial(smooth, gap=0.2, rows=10_000, waves=True, told=1.5),
    "probabilities: scorecard on 10 columns, fair": partial(wide, columns=10, kind="scorecard", rows=4_000, told=1.5),
}
CASES: dict[str, dict[str, Callable[[int], Draw]]] = {
    "categorical": CATEGORICAL,
    "continuous": CONTINUOUS,
    "census": {"ACS income, race given education": census},
    "proxy": {
        "white and others, a good proxy": partial(census_by_proxy, races=(0,), told=2),
        "white and others, a weak proxy": partial(census_by_proxy, races=(0,), told=0.7),
        "white, Black, Asian and others, a good proxy": partial(census_by_proxy, races=(0, 1, 5), told=2),
    },
}
