"""What `repair` returns."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..auditing import Audit, Check
from ..storage import files, records
from ..storage.records import public
from . import page
from .certificate import Search

if TYPE_CHECKING:
    from torch import Tensor, nn

# torch is imported only where it is used, as a booster's repair does without it.


@public
class Repair:
    """A correction to a frozen model, and the record of how it was chosen. Using it needs neither S nor F."""

    def __init__(self, correction: Any, record: Search) -> None:
        """The correction is a `NetworkCorrection` or a `BoosterCorrection`."""
        self._correction, self._record = correction, record

    def __call__(self, scores: Any, x: Any, strict: bool = True) -> Any:
        """The corrected scores, in the shape, scale and container of those given, without gradients.

        A batch that cannot come from the population that the repair was made for is refused, unless `strict` is False.
        """
        return self._correction.corrected(scores, x, strict).contained()

    def decide(self, scores: Any, x: Any, strict: bool = True) -> Any:
        """The decisions that were certified: True above the threshold, or the number of the likeliest class."""
        if self.after.target == "mean":
            raise ValueError("A repair of means makes no decisions. Call it for the corrected predictions.")
        corrected = self._correction.corrected(scores, x, strict)
        return corrected.contained(corrected.decisions(self.threshold))

    def features(self, scores: Any, x: Any, strict: bool = True) -> "Tensor":
        """The input of `module`."""
        frozen, table = self._only("features", "inputs").read(scores, x, strict)
        return self._correction.inputs(frozen.margins(), table)

    def _only(self, name: str, part: str) -> Any:
        if not hasattr(self._correction, part):
            maker = "cfreg.boosting.repair" if part == "trees" else "cfreg.repair"
            raise AttributeError(f"Only a repair from {maker} has .{name}.")
        return self._correction

    @property
    def module(self) -> "nn.Sequential":
        """Plain torch layers, from `features(scores, x)` to the (n, outputs) that is added to the logits."""
        return self._only("module", "module").module

    @property
    def points(self) -> list[dict[str, Any]]:
        """Of an additive repair: the points that each `value` of each `column` adds to the logit.

        Between two numbers the points run in a straight line, and beyond the last they stay. The value None stands for
        a missing one. Any other that has no row gets no points.
        """
        if (points := self._points()) is None:
            raise AttributeError("Only a repair from cfreg.repair(..., additive=True) has .points.")
        return points

    def _points(self) -> list[dict[str, Any]] | None:
        return self._correction.points() if hasattr(self._correction, "points") else None

    @property
    def directions(self) -> list[dict[str, Any]]:
        """For each numeric `column`: the frozen score's `direction`, and the share of rows corrected `against` it."""
        return list(self._record.directions)

    @property
    def booster(self) -> Any:
        """From `cfreg.boosting.repair`: the library's own kind of booster, with both stages."""
        return self._only("booster", "trees").trees.booster

    @property
    def threshold(self) -> float:
        return self._correction.threshold

    @property
    def certified(self) -> bool:
        """Whether the budget is shown to hold. This is the promise; the other figures only describe."""
        return self._record.certified

    @property
    def strength(self) -> float:
        """0 is the frozen model, and 1 the correction as it was trained."""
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
        """A dict for each strength that was tried, from the frozen model to the fairest."""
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
        return files.write(path, page.document(self._record.withheld(), self._points()).encode())

    def save(self, path: str | PathLike[str]) -> Path:
        """A versioned file of tensors alone, for `cfreg.load_repair`. It holds no figure of fewer than 10 rows."""
        from . import storage

        return files.write(path, storage.content(self._correction.parts(), self._record.withheld()))

    def __getstate__(self) -> dict[str, Any]:
        if hasattr(self._correction, "trees"):
            parts = self._correction.parts(native=True)
            return {"correction": parts, "record": records.flatten(self._record.withheld())}
        from . import storage

        return storage.pack(self._correction.parts(), self._record.withheld())

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "record" in state:
            parts, self._record = state["correction"], records.revive(state["record"])
        else:
            from . import storage

            parts, self._record = storage.unpack(state)
        if "library" in parts:
            from ..boosting.correction import BoosterCorrection

            self._correction = BoosterCorrection.from_parts(parts)
        else:
            from .network import NetworkCorrection

            self._correction = NetworkCorrection.from_parts(parts)


def load_repair(path: str | PathLike[str]) -> Repair:
    """Read what `Repair.save` wrote. A file that is damaged, or comes from a newer cfreg, is refused."""
    from . import storage

    repair = Repair.__new__(Repair)
    try:
        repair.__setstate__(storage.read(path))
    except ValueError as error:
        raise ValueError(f"Cannot load the repair {path}: {error}.") from error
    return repair
