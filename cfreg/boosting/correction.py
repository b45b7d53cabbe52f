"""Fair trees on top of a booster, as a repair serves and stores them."""

from typing import Any, NamedTuple

import numpy as np

from ..repairing import population
from ..repairing.links import Link
from ..repairing.scores import FrozenScores
from .inputs import aligned
from .libraries import kind, library, trees_of
from .trees import Trees


class BoosterCorrection(NamedTuple):
    trees: Trees  # both stages
    first: int  # the round at which the fair one begins
    link: Link
    from_logits: bool
    threshold: float
    bands: list[population.Band]
    stage: Any = None  # the booster of the fair trees alone, at a strength of 1

    @property
    def booster(self) -> Any:
        return self.trees.booster

    def corrected(self, scores: Any, x: Any, strict: bool) -> FrozenScores:
        frozen = FrozenScores.read(scores, self.from_logits, self.link)
        population.check_batch(frozen, x, self.bands, self.trees.outputs, strict)
        return frozen.moved(self.trees.added(aligned(x, self.trees.booster), self.first))

    def at(self, strength: float, bias: float) -> "BoosterCorrection":
        booster = self.trees.until(self.first).extended(self.stage, strength, bias)
        return self._replace(trees=trees_of(booster, self.trees.settings))

    def parts(self, plain: bool) -> dict[str, Any]:
        found: dict[str, Any] = self._asdict() | {"library": library(self.booster), "settings": self.trees.settings}
        for name, booster in (("booster", found.pop("trees").booster), ("stage", self.stage)):
            found[name] = (
                np.frombuffer(self.trees.content(booster), np.uint8) if plain and booster is not None else booster
            )
        return found | {"bands": list(map(list, self.bands))}

    @classmethod
    def from_parts(cls, parts: dict[str, Any]) -> "BoosterCorrection":
        booster, stage = (
            kind(parts["library"]).from_content(own.tobytes()) if isinstance(own, np.ndarray) else own
            for own in (parts["booster"], parts.get("stage"))
        )
        own = {name: parts[name] for name in ("first", "link", "from_logits", "threshold")}
        bands = [population.Band(*each) for each in parts["bands"]]
        return cls(trees_of(booster, parts["settings"]), **own, bands=bands, stage=stage)
