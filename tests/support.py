"""A small model and data that every hazard is tried on."""

import copy
import re
import subprocess
import sys
import warnings
from collections import OrderedDict
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch import nn

import cfreg

ROOT = Path(__file__).parents[1]
Regularizer = cfreg.ConditionalFairnessRegularizer


class Batch(NamedTuple):
    x: torch.Tensor
    y: torch.Tensor
    f: dict
    s: np.ndarray

    def take(self, rows):
        return Batch(self.x[rows], self.y[rows], {name: column[rows] for name, column in self.f.items()}, self.s[rows])


class Variant(NamedTuple):
    target: str
    kind: str
    volume: bool = False  # with positive_rate

    def __str__(self):
        return f"{'volume' if self.volume else self.target}-{self.kind}"

    def batch(self, seed, rows=64):
        generator = np.random.default_rng(seed)
        level, amount = generator.integers(3, size=rows), generator.normal(size=rows)
        s = generator.random(rows) < 0.5 + 0.15 * (level - 1) + 0.1 * np.tanh(amount)
        x = np.column_stack([level, amount, 2 * s - 1, generator.normal(size=(rows, 2))])
        y = x[:, 1:4].sum(1) + generator.normal(size=rows) > 0
        columns = {"dept": np.array(["law", "art", "maths"])[level], "income": 50_000 + 10_000 * amount}
        names = {"categorical": ["dept"], "continuous": ["income"], "mixed": ["dept", "income"]}[self.kind]
        f = {name: columns[name] for name in names}
        return Batch(torch.tensor(x).float(), torch.tensor(y).float(), f, np.where(s, "m", "w"))

    def regularizer(self, model=None, **options):
        if model is not None and self.target == "representation":
            options.setdefault("layer", "encoder")
        if model is not None and self.target == "labels":
            options.setdefault("select", two_labels)
        return Regularizer(model, target=self.target, **{"positive_rate": 0.3} if self.volume else {}, **options)

    def pick(self, output):
        """From a model's one output to the target's z."""
        return two_labels(output) if self.target == "labels" else output

    def z(self, batch):
        """Something that leaks S, in the shape that the target takes."""
        return (
            (batch.x if self.target == "representation" else self.pick(batch.x[:, 1:4].sum(1))).clone().requires_grad_()
        )

    def warmed(self, steps=5, **options):
        """An unhooked regularizer whose penalty is no longer 0."""
        reg = self.regularizer(**options)
        for batch in map(self.batch, range(steps)):
            reg(self.z(batch), f=batch.f, s=batch.s)
        return reg

    def trained(self, steps=6, prepare=None, loss=None, **options):
        """A model and its regularizer after some steps. `prepare` wraps the model, `loss` replaces `total_loss`."""
        model = network()
        reg = self.regularizer(model, **options)
        train(self, prepare(model) if prepare else model, reg, range(steps), loss=loss)
        return model, reg


def two_labels(z):
    return torch.column_stack([z, 0.2 - z / 2])


KINDS = ("categorical", "continuous", "mixed")
VARIANTS = [Variant(t, k) for t in ("representation", "decision", "mean", "score", "labels") for k in KINDS]
VARIANTS += [Variant("decision", kind, volume=True) for kind in KINDS]
# Every target and every kind of F, several times. The other pairs wait for --slow.
USUAL = [
    "representation-categorical", "representation-mixed", "decision-categorical", "decision-continuous",
    "mean-mixed", "score-categorical", "labels-mixed", "volume-categorical",
]  # fmt: skip


def probable(s, sure=0.85):
    """Calibrated for groups of even size."""
    chance = np.where(np.asarray(s) == "m", sure, 1 - sure)
    return cfreg.Probabilities({"w": 1 - chance, "m": chance})


def network():
    torch.manual_seed(0)
    encoder = nn.Sequential(nn.Linear(5, 8), nn.Tanh())
    return nn.Sequential(OrderedDict(encoder=encoder, head=nn.Linear(8, 1)))


def prediction_loss(model, batch):
    return nn.functional.binary_cross_entropy_with_logits(model(batch.x)[:, 0].float(), batch.y)


def total_loss(model, reg, batch):
    loss = prediction_loss(model, batch)
    return loss if reg is None else loss + reg(f=batch.f, s=batch.s)


def train(variant, model, reg, seeds, loss=None):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)  # stateless, so that a resumed run needs only the weights
    for seed in seeds:
        optimizer.zero_grad()
        (loss or total_loss)(model, reg, variant.batch(seed)).backward()
        optimizer.step()


def response(reg, z, f, s, **options):
    """The penalty and its gradient, changing no state."""
    z = z.detach().requires_grad_()
    penalty = copy.deepcopy(reg).penalty(z, f, s, **options)
    return penalty.detach(), torch.autograd.grad(penalty, z)[0]


def assert_same(first, second):
    """Modules or state dicts, bit for bit."""
    first, second = (item.state_dict() if isinstance(item, nn.Module) else item for item in (first, second))
    torch.testing.assert_close(dict(first), dict(second), rtol=0, atol=0)


def assert_near(first, second, tolerance=1e-5):
    torch.testing.assert_close(
        list(first.parameters()), list(second.parameters()), rtol=0, atol=tolerance, check_dtype=False
    )


@contextmanager
def recorded():
    """Yields a list that holds the messages of cfreg's warnings once the block has ended."""
    messages = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield messages
    messages += [str(warning.message) for warning in caught if warning.category is cfreg.FairnessWarning]


def is_finite(reg):
    layout = bytes(reg.state_dict()["layout"].tolist())
    return (
        b"NaN" not in layout
        and b"Infinity" not in layout
        and all(t.isfinite().all() for t in reg.state_dict().values())
    )


def python(*arguments, cwd=ROOT, timeout=600):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=cwd, capture_output=True, encoding="utf-8", timeout=timeout
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-6000:]
    assert not re.findall("FairnessWarning: (?!The plots).*", done.stderr)
    return done.stdout


def torchrun(*arguments):
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return python("-m", "torch.distributed.run", "--nproc-per-node=2", *rendezvous, *arguments)


def berkeley():
    """Admitted, department and sex of the 4,526 applicants of 1973 (Bickel, Hammel and O'Connell 1975)."""
    counts = {
        "men": [(512, 825), (353, 560), (120, 325), (138, 417), (53, 191), (22, 373)],
        "women": [(89, 108), (17, 25), (202, 593), (131, 375), (94, 393), (24, 341)],
    }
    rows = [
        (applicant < admitted, department, sex)
        for sex, departments in counts.items()
        for department, (admitted, applied) in zip("ABCDEF", departments, strict=True)
        for applicant in range(applied)
    ]
    return tuple(map(np.array, zip(*rows, strict=True)))


def slow(*values):
    """Parameters that only --slow runs."""
    return pytest.param(*values, marks=pytest.mark.slow)
