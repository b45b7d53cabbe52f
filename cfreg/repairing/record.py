"""The record of a search for a correction's strength. It holds figures, and no rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..auditing import Audit, Check
from ..storage.records import recorded


@recorded
class Trial(NamedTuple):
    """One strength, and what the certifying rows show of it."""

    strength: float
    bias: float
    certified: bool
    check: Check
    changes: list[dict[str, Any]]  # for each group
    after: Audit


@recorded
class Search(NamedTuple):
    """The fields that it shares with `Trial` are those of the strength in use."""

    certified: bool
    strength: float
    confidence: float
    check: Check
    fairest: Check
    alternatives: list[dict[str, Any]]
    changes: list[dict[str, Any]]
    before: Audit
    after: Audit
    fitting_rows: int = 0
    directions: Sequence[dict[str, Any]] = ()  # for each numeric column
    bias: float = 0.0
    others: Sequence[Trial] = ()  # the other strengths that were tried
    notes: Sequence[str] = ()
    model: str = ""  # what was corrected, and by what
    threshold: float | None = None  # of a binary decision

    @property
    def rows(self) -> int:
        """The certifying ones."""
        return self.after.rows + self.after.unknown_rows

    def costs(self) -> dict[str, str]:
        """Titles for the figures of `alternatives`. A decision is an approval only if it was named as the good one."""
        rate, wrong = ("Approval rate", "Bad rate") if self.after.good_is_named else ("Rate of 1", "Wrong among 1")
        return {"approval_rate": rate, "accuracy": "Accuracy", "auc": "AUC", "bad_rate": wrong}

    def at(self, strength: float) -> "Search":
        trials = [Trial(*(getattr(self, name) for name in Trial._fields)), *self.others]
        chosen = min(trials, key=lambda trial: abs(trial.strength - strength))
        if not abs(chosen.strength - strength) < 0.006:  # The page gives two decimals.
            tried = ", ".join(f"{own:g}" for own in sorted(trial.strength for trial in trials))
            older = " A repair from before cfreg 0.4 keeps only its own." * (len(trials) < len(self.alternatives))
            raise ValueError(f"The strength {strength} was not tried. Choose among {tried}.{older}")
        return self._replace(**chosen._asdict(), others=[trial for trial in trials if trial is not chosen])

    def withheld(self) -> "Search":
        """As a page or a saved repair may hold it. All else in it is about the people who may be shown."""
        others = [trial._replace(after=trial.after._withheld()) for trial in self.others]
        return self._replace(before=self.before._withheld(), after=self.after._withheld(), others=others)
