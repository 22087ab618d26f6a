"""The store's problems as exceptions."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar
from uuid import UUID

import orjson
import psycopg
from psycopg_pool import PoolClosed, PoolTimeout, TooManyRequests

from everwas.client.results import Receipt


class Error(Exception):
    """A problem. `saved` holds the receipts of the versions that were saved before a rejected one."""

    status: ClassVar[int]

    def __init__(
        self,
        detail: str,
        *,
        rule: str | None = None,
        index: int | None = None,
        version_id: UUID | None = None,
        path: str | None = None,
        current_version_id: UUID | None = None,
        saved: Sequence[Receipt] = (),
        constraint: str | None = None,
        holder_id: UUID | None = None,
        entity_id: UUID | None = None,
    ) -> None:
        super().__init__(detail)
        self.detail = detail
        self.rule = rule
        self.index = index
        self.version_id = version_id
        self.path = path
        self.current_version_id = current_version_id
        self.constraint = constraint
        self.holder_id = holder_id
        self.entity_id = entity_id
        self.saved = list(saved)

    def __str__(self) -> str:
        return f"{self.detail} ({self.status} {self.rule})" if self.rule else f"{self.detail} ({self.status})"


class Invalid(Error):
    status = 400


class NotFound(Error):
    status = 404


class Conflict(Error):
    status = 409


class Gone(Error):
    status = 410


class TooLarge(Error):
    status = 413


class Unavailable(Error):
    status = 503


_BY_STATUS = {kind.status: kind for kind in Error.__subclasses__()}
_SQLSTATES = {f"PT{status}" for status in _BY_STATUS}


def from_problem(problem: Mapping[str, Any], saved: Sequence[Receipt] = ()) -> Error:
    def id_of(member: str) -> UUID | None:
        return UUID(problem[member]) if member in problem else None

    return _BY_STATUS[problem["status"]](
        problem["detail"],
        rule=problem.get("rule"),
        index=problem.get("index"),
        version_id=id_of("versionId"),
        path=problem.get("path"),
        current_version_id=id_of("currentVersionId"),
        saved=saved,
        constraint=problem.get("constraint"),
        holder_id=id_of("holderId"),
        entity_id=id_of("entityId"),
    )


def reworded(error: Error, detail: str) -> Error:
    """The same problem, with its rule and all its other members, in other words."""
    other = copy.copy(error)
    other.detail, other.args = detail, (detail,)
    return other


def cause_of(error: psycopg.Error) -> str:
    """The first line of a driver's error, without its full stop."""
    return " ".join((error.diag.message_primary or str(error)).partition("\n")[0].split()).rstrip(".")


@contextmanager
def translated() -> Iterator[None]:
    """Raise problems, unreadable arguments and lost connections as `Error`.

    Other errors stay psycopg's, so that an application's handling of 40001 or a timeout still works.
    """
    try:
        yield
    except (PoolTimeout, TooManyRequests) as error:
        raise Unavailable(
            f"The pool has no connection free ({cause_of(error)}); hold them for less time, enlarge it, "
            "or see its log if it cannot connect."
        ) from error
    except PoolClosed as error:
        raise Unavailable("The pool is not open; open it first.") from error
    except psycopg.Error as error:
        state = error.sqlstate or ""
        if state in _SQLSTATES and error.diag.message_detail:
            raise from_problem(orjson.loads(error.diag.message_detail)) from None
        # A malformed jsonpath has the SQLSTATE of any syntax error.
        if isinstance(error, psycopg.DataError) or (error.diag.source_file or "").startswith("jsonpath"):
            raise Invalid(f"PostgreSQL cannot read a value: {cause_of(error)}.") from error
        if isinstance(error, psycopg.OperationalError) and (not state or state.startswith(("08", "57P"))):
            raise Unavailable(
                f"Cannot reach the database ({cause_of(error)}); check the address, and that its server is running."
            ) from error
        raise
    except UnicodeEncodeError as error:
        raise Invalid(f"A text cannot be sent to PostgreSQL: {error.reason}.") from error
