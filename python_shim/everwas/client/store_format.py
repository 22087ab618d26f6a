"""The format that this release knows, and the check that a database has it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import psycopg

from everwas.client.calls import Call, Row
from everwas.client.errors import Unavailable

_PACKAGE = Path(__file__).parent.parent
# Holds sql/ and migrations/: the package in a wheel, and the top folder in a checkout.
RELEASE = _PACKAGE if (_PACKAGE / "sql").is_dir() else _PACKAGE.parent.parent


def newest_step(steps: Path) -> int:
    return max(int(file.name[:4]) for file in steps.glob("*.sql"))


FORMAT_VERSION = newest_step(RELEASE / "sql/steps")


class WrongFormat(Unavailable):
    """The database has no store, or one that this release cannot use."""


class NeedsMigration(WrongFormat):
    pass


def _compare(any_format: bool, rows: list[Row]) -> None:
    version, last_breaking, has_workings = rows[0]
    if not has_workings:
        raise NeedsMigration("The store lacks the schema everwas_internal; run everwas migrate, which makes it again.")
    if any_format:
        return
    if last_breaking > FORMAT_VERSION:
        raise WrongFormat(
            f"The store needs a release of Everwas that knows format {last_breaking}, "
            f"and this one knows {FORMAT_VERSION}; upgrade the everwas package."
        )
    # A first install that stopped in a conversion has no step applied yet.
    if (version or 0) < FORMAT_VERSION:
        raise NeedsMigration(f"The store has format {version}, not yet {FORMAT_VERSION}; run everwas migrate.")


def check(any_format: bool) -> Call[None]:
    query = """
        SELECT everwas.format_version(), everwas.last_breaking_step(),
               pg_catalog.to_regnamespace('everwas_internal') IS NOT NULL"""
    return Call(query, [], partial(_compare, any_format))


@contextmanager
def checked() -> Iterator[None]:
    """Surrounds `check`, which cannot even run in a database without a store."""
    try:
        yield
    except (psycopg.errors.InvalidSchemaName, psycopg.errors.UndefinedFunction):
        raise NeedsMigration("This database has no Everwas store; run everwas migrate.") from None
