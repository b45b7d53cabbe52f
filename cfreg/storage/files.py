"""The one way to write a file."""

import os
import secrets
import shutil
from os import PathLike
from pathlib import Path


def write(path: str | PathLike[str], content: bytes) -> Path:
    """All or nothing: a write that fails leaves the earlier file whole."""
    if Path(path).exists() and not Path(path).is_file():  # a pipe or a device, which a rename would destroy
        Path(path).write_bytes(content)
        return Path(path)
    target = Path(path).resolve()
    temporary = target.with_name(f"{target.name[:50]}.{secrets.token_hex(4)}.tmp")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
    return Path(path)
