"""Writing an export to a file without losing what was there."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from everwas import Conflict
from everwas.activity.files import is_store_export


def check_replaceable(path: Path, is_store_empty: bool) -> None:
    """Only an earlier export may go. This catches export typed for import or for restore."""
    if not path.is_file() or not path.stat().st_size:
        return
    if not is_store_export(str(path)):
        cause = "is not an export of a store; to read it in, use everwas import"
    elif is_store_empty:
        cause = "is an export, and this store is empty; to load it, use everwas restore"
    elif not path.stat().st_mode & 0o222:
        cause = "is read-only"
    else:
        return
    raise Conflict(f"{path} {cause}. To replace it, add --force.")


@contextmanager
def written_whole(path: Path) -> Iterator[IO[bytes]]:
    """A file that only its owner can read, and that replaces an earlier one only once it is complete."""
    if path.exists() and not path.is_file():
        with path.open("wb") as device:
            yield device
        return
    path = path.resolve()
    with ExitStack() as stack:
        try:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent))
        except OSError as error:
            error.filename = path
            raise
        draft = Path(folder) / path.name
        draft.touch(0o600)
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
