"""Finding PostgreSQL's programs, or fetching them."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from everwas.client.errors import Unavailable
from everwas.embedded.places import locked, programs_home, run_as, server_user

OLDEST, FETCHED = 15, 18
_USUAL_PLACES = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql@*/bin",
    "usr/local/opt/postgresql@*/bin",
    "Applications/Postgres.app/Contents/Versions/*/bin",
)


def find_programs(major: int | None = None) -> Path:
    """The folder of a server's programs. An existing store needs the major version that made it."""

    def fits(folder: Path) -> bool:
        found = major_version(folder)
        return (found == major if major else found >= OLDEST) and _has_btree_gist(folder)

    if chosen := os.environ.get("EVERWAS_PG_BIN"):
        if fits(Path(chosen).absolute()):
            return Path(chosen).absolute()
        raise Unavailable(
            f"EVERWAS_PG_BIN is {chosen}, which has no PostgreSQL {major or f'{OLDEST} or later'} "
            "with btree_gist that an unprivileged user can run; correct it, or unset it."
        )
    return next(filter(fits, _installed()), None) or fetch_programs(major or FETCHED)


def major_version(folder: Path) -> int:
    """The version of the server in a folder, or 0 if there is none that can be run."""
    try:
        answer = run_as(server_user(), [folder / "postgres", "--version"]).stdout
    except OSError:
        return 0
    number = re.search(r"\) (\d+)", answer)
    return int(number[1]) if number else 0


def _has_btree_gist(folder: Path) -> bool:
    """Some systems keep it in a package of its own, such as postgresql-contrib, and pg_config in a third."""
    if not (folder / "pg_config").exists():
        return any(any(folder.parent.glob(f"{libraries}/btree_gist.*")) for libraries in ("lib*", "lib*/*"))
    shared = run_as(server_user(), [folder / "pg_config", "--sharedir"]).stdout.strip()
    return (Path(shared) / "extension/btree_gist.control").exists()


def _installed(root: Path = Path("/")) -> Iterator[Path]:
    if on_path := shutil.which("pg_ctl"):
        yield Path(on_path).resolve().parent
    for pattern in _USUAL_PLACES:
        yield from sorted(root.glob(pattern), reverse=True)


def fetch_programs(major: int) -> Path:
    """Install conda-forge's PostgreSQL, once."""
    prefix = programs_home() / f"postgresql-{major}"
    # A conda prefix cannot be moved, so it is made in place and marked when it is whole.
    whole = prefix / ".complete"
    if whole.exists():
        return prefix / "bin"
    if not prefix.parent.exists():
        prefix.parent.mkdir(parents=True, exist_ok=True)
        prefix.parent.chmod(0o755)
    with locked(prefix.with_suffix(".lock")):
        if not whole.exists():
            print(f"Fetching PostgreSQL {major} from conda-forge into {prefix}, once.", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            # In a process of its own, because it needs an event loop and the caller may be inside one.
            command = [sys.executable, "-m", "everwas.embedded.fetch", str(major), str(prefix)]
            done = subprocess.run(command, capture_output=True, text=True, umask=0o022)
            if not whole.exists():
                cause = done.stderr.strip().rpartition("\n")[2]
                raise Unavailable(
                    f"PostgreSQL {major} could not be fetched ({cause}); install it, or set EVERWAS_PG_BIN."
                )
    return prefix / "bin"
