"""What release 3 stored, brought to today's formats."""

from typing import Any

Saved = dict[str, Any]


def fields(kind: str, old: Saved) -> Saved:
    """Of a recorded class. A verdict kept a second list of reasons for its page, which now makes its own."""
    return {name: value for name, value in old.items() if (kind, name) != ("Check", "_filed")}


def correction(old: Saved) -> Saved:
    """A repair's correction, in any format up to 2. It did not name its kind."""
    return {"kind": "BoosterCorrection" if "library" in old else "NetworkCorrection"} | old
