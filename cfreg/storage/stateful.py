"""Objects whose state is a nested dict of numbers and arrays."""

from typing import Any

import numpy as np

FRESH = "$fresh"  # What a migration gives for a part that its format did not have. It stays as the constructor left it.


class Stateful:
    """An object that is rebuilt by calling its constructor and then restoring the attributes in `saved`.

    Those names are part of the stored format: changing one needs a new version, and a migration. A state that
    lacks one raises a KeyError.
    """

    saved: tuple[str, ...] = ()

    def state(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in self.saved}
        return {name: value.state() if isinstance(value, Stateful) else value for name, value in values.items()}

    def restore(self, state: dict[str, Any]) -> None:
        for name in self.saved:
            if state[name] is FRESH:
                continue
            if isinstance(part := getattr(self, name), Stateful):
                part.restore(state[name])
            elif hasattr(part, "_make"):  # a named tuple, which was saved as a list
                setattr(self, name, part._make(state[name]))
            else:
                setattr(self, name, state[name])


def padded(array: np.ndarray, *shape: int) -> np.ndarray:
    """The array with zeros for the levels and groups that have appeared since it was made."""
    return np.pad(array, [(0, new - old) for new, old in zip(shape, array.shape, strict=True)])
