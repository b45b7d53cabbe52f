"""Tasks with known truth: the true ΔCF comes from drawing every group at the same F."""

from collections.abc import Callable

import torch
from torch import Tensor

from .data import Part, Predictor, Task

Draw = Callable[[Tensor, Tensor, torch.Generator], Part]  # the rest of each row, given its F and S


def _normal(generator: torch.Generator, *shape: int) -> Tensor:
    return torch.randn(shape, generator=generator)


def _coin(probability: Tensor, generator: torch.Generator) -> Tensor:
    return torch.bernoulli(probability, generator=generator)


def gap_at(predict: Predictor, draw: Draw, f: Tensor, repeats: int = 1_000) -> Tensor:
    """The total variation between the groups' decisions at each F. They share their noise, so fair gives exactly 0."""
    gaps = []
    for seed, part in enumerate(f.split(max(1, 16_000 // repeats))):
        wide = part.repeat_interleave(repeats, 0)
        first, second = (
            predict(draw(wide, torch.full((len(wide),), s), torch.Generator().manual_seed(seed))).long() for s in (1, 0)
        )
        difference = [((first == k).float() - (second == k).float()).view(-1, repeats).mean(1) for k in range(3)]
        gaps.append(torch.stack(difference).abs().sum(0) / 2)
    return torch.cat(gaps)


def continuous_propensity(f: Tensor) -> Tensor:
    return 0.1 + 0.8 * torch.sigmoid(2 * torch.sin(2 * f[:, 0]) + 1.5 * (f[:, 1] ** 2 - 1))


def continuous_rows(n: int, generator: torch.Generator, classes: int = 2) -> Part:
    f = _normal(generator, n, 2)
    return draw_continuous(f, _coin(continuous_propensity(f), generator).long(), generator, classes)


def draw_continuous(f: Tensor, s: Tensor, generator: torch.Generator, classes: int = 2) -> Part:
    """Q is a fair qualification, and O a proxy for S whose strength varies with F."""
    n = len(f)
    quality, proxy = _normal(generator, n), (s - 0.5) * (1.5 + f[:, 0].tanh()) + _normal(generator, n)
    x = torch.column_stack([f, quality, proxy, _normal(generator, n, 4)])
    score = 1.5 * torch.sin(2 * f[:, 0]) + 0.8 * (f[:, 1] ** 2 - 1) + 1.2 * quality + 0.8 * proxy
    if classes == 2:
        return Part(x, _coin(score.sigmoid(), generator), f, s)
    logits = torch.column_stack([-score, 1 + x[:, 4], score])
    return Part(x, torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0], f, s)


def continuous(classes: int = 2) -> Task:
    """Two continuous fair variables, with a propensity that no logistic model can fit."""
    generator = torch.Generator().manual_seed(0)
    train, test = (continuous_rows(20_000, generator, classes) for _ in range(2))

    def true_gap(predict: Predictor) -> float:
        evenly = torch.special.ndtri(torch.quasirandom.SobolEngine(2, scramble=True, seed=0).draw(512))
        return gap_at(predict, draw_continuous, evenly, 2_000).mean().item()

    outputs = 1 if classes == 2 else classes
    return Task(train, test, hidden=64, epochs=30, rate=3e-3, decay=True, outputs=outputs, true_gap=true_gap)


def strata(count: int) -> Task:
    """Equally likely strata, each with its own mix of groups, base rate and strength of proxy.

    The model sees those three traits of the stratum, so its size does not change with `count`.
    """
    generator = torch.Generator().manual_seed(count)
    mix, base, strength = (
        ((torch.randperm(count, generator=generator) + 0.5) / count * 2 - 1) for _ in range(3)
    )  # each spread evenly over (-1, 1)

    def draw(f: Tensor, s: Tensor, generator: torch.Generator) -> Part:
        n = len(f)
        quality, proxy = _normal(generator, n), (s - 0.5) * (1.5 + strength[f]) + _normal(generator, n)
        x = torch.column_stack([mix[f], base[f], strength[f], quality, proxy, _normal(generator, n, 3), s])
        return Part(x, _coin(torch.sigmoid(mix[f] + 1.5 * base[f] + 1.2 * quality + 0.8 * proxy), generator), f, s)

    def rows(n: int) -> Part:
        f = torch.randint(count, (n,), generator=generator)
        return draw(f, _coin(0.5 + 0.4 * mix[f], generator).long(), generator)

    def true_gap(predict: Predictor) -> float:
        return gap_at(predict, draw, torch.arange(count), max(1_000, 100_000 // count)).mean().item()

    train, test, validation = (rows(20_000) for _ in range(3))
    return Task(train, test, hidden=64, epochs=30, rate=3e-3, decay=True, validation=validation, true_gap=true_gap)


def labels(continuous: bool) -> Task:
    """Four independent labels that lean on one proxy for S: up, down, up and rare, and not at all."""
    generator = torch.Generator().manual_seed(0)

    def rows(n: int) -> Part:
        level = torch.randint(6, (n,), generator=generator)
        trait = level / 2.5 - 1
        s = _coin(0.5 + 0.25 * trait, generator).long()
        quality, proxy = _normal(generator, n, 4), 1.5 * (s - 0.5) + _normal(generator, n)
        score = (
            2 * quality
            + trait[:, None]
            + proxy[:, None] * torch.tensor([1, -0.7, 1, 0])
            + torch.tensor([0, -1.5, -5, 0.5])
        )
        x = torch.column_stack([trait, quality, proxy, s])
        return Part(x, _coin(score.sigmoid(), generator), trait[:, None] if continuous else level, s)

    return Task(rows(20_000), rows(100_000), hidden=64, epochs=30, rate=3e-3, decay=True, outputs=4)


def wide(seed: int, columns: int = 200) -> Task:
    """4,000 rows that a wide network learns by heart. F is the label, and the groups differ in its base rate."""
    generator = torch.Generator().manual_seed(seed)

    def rows(n: int) -> Part:
        s = _coin(torch.full((n,), 0.5), generator).long()
        y, x = _coin(0.35 + 0.3 * s, generator), _normal(generator, n, columns)
        x[:, :10] += 0.7 * (y[:, None] - 0.5)
        x[:, 10:20] += 1.0 * (s[:, None] - 0.5)
        return Part(x, y, y.long(), s)

    return Task(rows(4_000), rows(40_000), hidden=256, epochs=100, validation=rows(4_000))


def blobs(seed: int, rows: int) -> tuple[Tensor, Tensor, Tensor]:
    """Images, their classes and a confounder, after Lu et al. (Metadata Normalization, CVPR 2021).

    Each quadrant holds a Gaussian blob. The height of two is the signal, and that of a third is the confounder. Both
    are drawn from U(1, 4) in one class and U(3, 6) in the other, so the signal alone allows an accuracy of 5/6.
    """
    generator = torch.Generator().manual_seed(seed)
    y = _coin(torch.full((rows,), 0.5), generator)
    signal, confounder = 1 + 3 * torch.rand(2, rows, generator=generator) + 2 * y
    bell = torch.exp(-((torch.arange(16.0) - 7.5) ** 2) / 18)
    heights = torch.stack([signal, torch.ones(rows), confounder, signal], 1).view(rows, 1, 2, 2)
    return torch.kron(heights, torch.outer(bell, bell)) + 0.01 * _normal(generator, rows, 1, 32, 32), y, confounder
