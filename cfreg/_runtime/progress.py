"""Progress bars. They show in a terminal or a notebook, and never in a log."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from tqdm.auto import tqdm

T = TypeVar("T")
DELAY = 3.0  # seconds; shorter work shows no bar


def progress(steps: Sequence[T], what: str) -> Iterable[T]:
    return tqdm(steps, desc=f"cfreg: {what}", leave=False, delay=DELAY, disable=None)
