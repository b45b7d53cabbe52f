"""What `repair` returns."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..auditing import Audit, Check
from ..storage import files, records, release3
from ..storage.records import public
from . import page
from .adjustment import Correction
from .record import Search

if TYPE_CHECKING:
    from torch import Tensor, nn

# torch is imported only where it is used, as a booster's repair does without it.


@public
class Repair:
    """A correction to a frozen model, and the record of how it was chosen. Using it needs neither S nor F.

    `cfreg.repair`, `cfreg.boosting.repair` and `finish` return one. The first two have examples.
    """

    def __init__(self, correction: Correction, record: Search) -> None:
        self._correction: Any = correction
        self._record = record

    def at(self, strength: float) -> "Repair":
        """Return the same repair at another strength. It is certified if that strength passed its test.

        Args:
            strength: One of those in `alternatives`.

        Raises:
            ValueError: That strength was not tried, or this is the record of `finish`.
        """
        record = self._record.at(strength)
        return (
            self
            if record.strength == self.strength
            else Repair(self._correction.at(record.strength, record.bias), record)
        )

    def __call__(self, scores: Any, x: Any, strict: bool = True) -> Any:
        """Return the corrected scores, in the shape, scale and container of those given, without gradients.

        Args:
            scores: The frozen model's scores for n rows, on the scale that the repair was made with.
            x: (n, columns) of the same rows. Named columns are matched by name.
            strict: False serves a batch even if it is wholly unlike the rows that the repair was made on.

        Raises:
            ValueError: A column is lacking, or the batch cannot come from the repair's population.
        """
        return self._correction.corrected(scores, x, strict).contained()

    def decide(self, scores: Any, x: Any, strict: bool = True) -> Any:
        """Return the (n,) certified decisions: True above the threshold, or the number of the likeliest class.

        The arguments and errors are those of calling the repair.
        """
        if self.after.target == "mean":
            raise ValueError("A repair of means makes no decisions. Call it for the corrected predictions.")
        corrected = self._correction.corrected(scores, x, strict)
        return corrected.contained(corrected.decisions(self.threshold))

    def features(self, scores: Any, x: Any, strict: bool = True) -> "Tensor":
        """The input of `module`."""
        frozen, table = self._only("features", "module").read(scores, x, strict)
        return self._correction.inputs(frozen.margins(), table)

    def _only(self, name: str, part: str) -> Any:
        if not hasattr(self._correction, part):
            raise AttributeError(
                f"Only a repair {'of a booster' if part == 'booster' else 'from cfreg.repair'} has .{name}."
            )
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
        return [found | {"against": found["against"] * bool(self.strength)} for found in self._record.directions]

    @property
    def booster(self) -> Any:
        """Where the correction is more trees: the library's own kind of booster, with them added."""
        return self._only("booster", "booster").booster

    @property
    def threshold(self) -> float:
        """The probability above which a decision is positive."""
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
        """The audit of the frozen model on the certifying rows."""
        return self._record.before

    @property
    def after(self) -> Audit:
        """The audit of the corrected model on the same rows. They chose the strength, so it only describes."""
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
        """The finding in words."""
        return page.summary(self._record)

    def __repr__(self) -> str:
        return self.summary

    def to_html(self, path: str | PathLike[str]) -> Path:
        """Write the record of the search as one self-contained page. Its plots need matplotlib."""
        return files.write(
            path, page.document(self._record.withheld()._replace(directions=self.directions), self._points()).encode()
        )

    def save(self, path: str | PathLike[str]) -> Path:
        """A versioned file of tensors alone, for `cfreg.load_repair`. It holds no figure of fewer than 10 people."""
        from . import storage

        return files.write(path, storage.content(self._parts(plain=True), self._record.withheld()))

    def _parts(self, plain: bool) -> dict[str, Any]:
        return {"kind": type(self._correction).__name__} | self._correction.parts(plain)

    def __getstate__(self) -> dict[str, Any]:
        return {"correction": self._parts(plain=False), "record": records.flatten(self._record.withheld())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "record" not in state:
            from . import storage

            state = storage.unpack(state)
        parts, self._record = release3.correction(state["correction"]), records.revive(state["record"])
        self._correction = records.named(parts.pop("kind")).from_parts(parts)


def load_repair(path: str | PathLike[str]) -> Repair:
    """Read a repair that `Repair.save` wrote, in this release or any earlier one.

    Args:
        path: The file.

    Raises:
        ValueError: The file is damaged, or comes from a newer cfreg.

    Examples:
        >>> x, s = torch.randn(2000, 2), torch.arange(2000) % 2
        >>> path = cfreg.repair(x[:, 0], x, f=None, s=s, max_gap=0.2).save("repair.pt")
        >>> cfreg.load_repair(path).certified
        True
    """
    from . import storage

    repair = Repair.__new__(Repair)
    try:
        repair.__setstate__(storage.read(path))
    except ValueError as error:
        raise ValueError(f"Cannot load the repair {path}: {error}.") from error
    return repair
