"""What `repair` returns."""

import io
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..auditing import Audit, Check
from ..data import read, stand_in
from ..loops.modes import own_arithmetic
from ..storage import files
from ..storage.records import public
from . import constants as c
from . import features, page, population, storage
from .certificate import Search
from .correction import layers, weights
from .scores import FrozenScores


class Correction(NamedTuple):
    encodings: list[features.Encoding]
    centre: float  # of the logits
    deviation: float
    module: nn.Sequential
    from_logits: bool
    threshold: float
    bands: list[population.Band]

    def inputs(self, logits: np.ndarray, table: features.Gappy) -> Tensor:
        first = np.clip((logits - self.centre) / self.deviation, -c.FARTHEST, c.FARTHEST).astype(np.float32)
        return torch.from_numpy(np.column_stack([first, features.encode(self.encodings, table)]))

    def shift(self, logits: np.ndarray, table: features.Gappy) -> np.ndarray:
        """What is added to each logit."""
        shift, most = np.zeros(len(logits)), c.MAX_VALUES // 10 // weights(self.module)[0][0].shape[1]
        for start in range(0, len(logits), most):
            rows = np.arange(start, min(start + most, len(logits)))
            inputs = self.inputs(logits[rows], table if len(logits) <= most else features.taken(table, rows))
            with torch.no_grad(), own_arithmetic():
                shift[rows] = self.module(inputs.to(next(self.module.parameters())))[:, 0].double().numpy(force=True)
        return shift


@public
class Repair:
    """A correction to a frozen model, and the record of how it was chosen. Using it needs neither S nor F."""

    def __init__(self, correction: Correction, record: Search) -> None:
        self._correction, self._record = correction, record

    def __call__(self, scores: Any, x: Any, strict: bool = True) -> Any:
        """The corrected scores, in the shape, scale and container of those given, without gradients.

        A batch that cannot come from the population that the repair was made for is refused, unless `strict` is False.
        """
        return self._corrected(scores, x, strict).contained()

    def decide(self, scores: Any, x: Any, strict: bool = True) -> Any:
        """True where the corrected score is above the threshold. These are the decisions that were certified."""
        corrected = self._corrected(scores, x, strict)
        return corrected.contained(corrected.above(self.threshold))

    def features(self, scores: Any, x: Any, strict: bool = True) -> Tensor:
        """The input of `module`."""
        frozen, table = self._read(scores, x, strict)
        return self._correction.inputs(frozen.logits(), table)

    def _read(self, scores: Any, x: Any, strict: bool) -> "tuple[FrozenScores, Any]":
        frozen, table = FrozenScores.read(scores, self._correction.from_logits), features.read_table(x)
        read({"scores": stand_in(scores), "x": stand_in(x)})
        table = features.aligned(self._correction.encodings, table)
        if strict and len(frozen.values) >= c.FEWEST_SERVED:
            population.check_scores(frozen.logits(), self._correction.bands, frozen.from_logits)
            for encoding, column in zip(self._correction.encodings, table, strict=True):
                encoding.check(*column)
        return frozen, table

    def _corrected(self, scores: Any, x: Any, strict: bool) -> FrozenScores:
        frozen, table = self._read(scores, x, strict)
        return frozen.moved(self._correction.shift(frozen.logits(), table))

    @property
    def module(self) -> nn.Sequential:
        """Plain torch layers, from `features(scores, x)` to the (n, 1) that is added to the logits."""
        return self._correction.module

    @property
    def threshold(self) -> float:
        return self._correction.threshold

    @property
    def certified(self) -> bool:
        """Whether the budget is shown to hold. This is the promise; the other figures only describe."""
        return self._record.certified

    @property
    def strength(self) -> float:
        """0 is the frozen model, and 1 the correction as it was trained to close the gap."""
        return self._record.strength

    @property
    def check(self) -> Check:
        """The verdict on the result, from the certifying rows."""
        return self._record.check

    @property
    def rows_needed(self) -> int | None:
        """The certifying rows that would give the fairest correction an 80% chance, or None if rows cannot help."""
        return self._record.fairest.rows_needed

    @property
    def before(self) -> Audit:
        return self._record.before

    @property
    def after(self) -> Audit:
        return self._record.after

    @property
    def alternatives(self) -> list[dict[str, Any]]:
        """From the frozen model to the fairest: strength, changed, accuracy, gap, ratio, outcome and gap's interval."""
        return self._record.alternatives

    @property
    def changes(self) -> list[dict[str, Any]]:
        """Each group's share with the favourable decision before and after, and the shares that gain and lose it."""
        return self._record.changes

    @property
    def summary(self) -> str:
        return page.summary(self._record)

    def __repr__(self) -> str:
        return self.summary

    def to_html(self, path: str | PathLike[str]) -> Path:
        """Write the record of the search as one self-contained page. Its plots need matplotlib."""
        return files.write(path, page.document(self._record.withheld()).encode())

    def save(self, path: str | PathLike[str]) -> Path:
        """A versioned file of tensors alone, for `cfreg.load_repair`. It holds no figure of fewer than 10 rows."""
        torch.save(self.__getstate__(), content := io.BytesIO())
        return files.write(path, content.getvalue())

    def __getstate__(self) -> dict[str, Tensor]:
        return storage.pack(self._correction._asdict() | {"module": weights(self.module)}, self._record.withheld())

    def __setstate__(self, state: dict[str, Tensor]) -> None:
        parts, self._record = storage.unpack(state)
        parts["module"] = layers(*parts["module"]).requires_grad_(False).eval()
        parts["encodings"] = [features.Encoding(*each) for each in parts["encodings"]]
        parts["bands"] = [population.Band(*each) for each in parts["bands"]]
        self._correction = Correction(**parts)


def load_repair(path: str | PathLike[str]) -> Repair:
    """Read what `Repair.save` wrote. A file that is damaged, or comes from a newer cfreg, is refused."""
    repair = Repair.__new__(Repair)
    try:
        repair.__setstate__(storage.read(path))
    except ValueError as error:
        raise ValueError(f"Cannot load the repair {path}: {error}.") from error
    return repair
