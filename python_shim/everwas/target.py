"""What a user can point at: a DSN, or a folder with an embedded server."""

import os
import re
from pathlib import Path

import platformdirs
import psycopg
from psycopg.conninfo import conninfo_to_dict

from everwas.client.errors import Invalid

Target = str | os.PathLike[str] | None

_DSN = re.compile(r"\s*([\w+]+://|postgres(ql)?:|\w+\s*=)")


def data_home() -> Path:
    return platformdirs.user_data_path("everwas")


def resolve(target: Target) -> str | Path:
    """Return a DSN as a string, and a folder as a path."""
    if target is None:
        target = os.environ.get("EVERWAS_DB") or data_home() / "store"
    if target == "":
        raise Invalid("The database is given as empty text; give a DSN or a folder.")
    if not isinstance(target, str) or not _DSN.match(target):
        # Path.expanduser raises for a user that does not exist, where a shell leaves the name as it is.
        return Path(os.path.expanduser(target))  # noqa: PTH111
    try:
        conninfo_to_dict(target)
    except psycopg.ProgrammingError:
        # The driver's message could show a password.
        raise Invalid("The DSN is malformed; write it like postgresql://user@host:5432/database.") from None
    return target
