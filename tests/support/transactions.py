"""Transactions of the model's calls: making them up, running them a statement at a time, and noting what happened."""

import itertools
import json
import math
from contextlib import suppress
from dataclasses import dataclass, field

import psycopg
from psycopg.rows import dict_row
from psycopg.types.json import Jsonb
from psycopg.types.string import TextLoader

from tests.support.cluster import connect
from tests.support.concurrency import ISOLATIONS

MEMBERS = ["entityId", "versionId", "previousVersionId", "category", "schemaVersionId", "content"]
VERSION_JSON = """json_build_array(v.entity_id, v.version_id, v.previous_version_id, v.category, v.schema_version_id,
                                   v.content)"""
_WITNESSED = {
    "versions": "INSERT",
    "removals": "INSERT",
    "type_indexes": "INSERT",
    "writer_turn": "UPDATE OF is_parallel",
}
# A notice tells what a call wrote, even if that is deleted again or the server dies, and it takes no lock.
WITNESS = f"""
    CREATE FUNCTION public.witness() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        IF TG_TABLE_NAME = 'versions' THEN
            RAISE NOTICE 'saved %', (SELECT {VERSION_JSON} FROM (SELECT NEW.*) v);
        ELSE
            RAISE NOTICE 'changed %', coalesce(to_jsonb(NEW) ->> 'entity_id', TG_TABLE_NAME);
        END IF;
        RETURN NULL;
    END $$;""" + "".join(
    f"""CREATE TRIGGER witness AFTER {event} ON everwas.{table} FOR EACH ROW EXECUTE FUNCTION public.witness();
        ALTER TABLE everwas.{table} ENABLE ALWAYS TRIGGER witness;"""
    for table, event in _WITNESSED.items()
)
_OPENINGS = ["SET CONSTRAINTS ALL IMMEDIATE", "SET LOCAL session_replication_role = replica"]
_MADE_UP = {"recorded_at", "recordedAt", "trial"}
_clock, _labels = itertools.count(), itertools.count()


@dataclass
class Attempt:
    """What one call did. `ended` stays infinite if no answer came."""

    call: object
    began: int
    ended: float = math.inf
    result: object = None
    problem: dict | None = None
    is_undone: bool = False
    written: list = field(default_factory=list)
    changed: set = field(default_factory=set)

    @property
    def was_idle(self):
        return self.call.routine.may_idle and self.ended < math.inf and not self.changed

    def __repr__(self):
        undone = ", undone" if self.is_undone else ""
        return f"[{self.began}..{self.ended}{undone}] {self.call}\n        -> {self.problem or self.result}"


class Transaction:
    """Some calls of functions, or one of a procedure. With `undoes`, each has a savepoint, and those are taken back.

    Its `fate` is committed, rolled back, a SQLSTATE, or unknown if the connection was lost during its commit.
    """

    def __init__(self, *calls, isolation=ISOLATIONS[0], undoes=None, commits=True, opening="SELECT", job=0):
        self.calls, self.isolation, self.undoes, self.commits, self.opening = calls, isolation, undoes, commits, opening
        self.label, self.attempts, self.fate, self.began, self.ended = next(_labels), [], None, None, math.inf
        self.context = {"label": self.label, "job": job, "actor": "ann"}

    @property
    def is_procedure(self):
        return self.calls[0].routine.is_procedure

    def __repr__(self):
        heading = f"{self.context}: [{self.began}..{self.ended}] {self.isolation}, {self.opening}, {self.fate}"
        return "\n    ".join([heading, *map(repr, self.attempts)])


def some_transaction(writer, isolation, most_calls, first_routine=None):
    first = writer.call(first_routine)
    if first.routine.is_procedure:
        return Transaction(first, isolation=isolation, job=writer.job())
    more = (writer.call() for _ in range(writer.random.randrange(most_calls)))
    calls = [first, *(call for call in more if not call.routine.is_procedure)]
    return Transaction(
        *calls,
        isolation=isolation,
        job=writer.job(),
        undoes={n for n in range(len(calls)) if writer.chance(0.1)} if writer.chance(0.6) else None,
        commits=writer.chance(0.93),
        opening=writer.random.choice(_OPENINGS) if writer.chance(0.15) else "SELECT",
    )


class Session:
    def __init__(self, dsn):
        # A deadlock is then found as soon as it is there.
        self.db = connect(dsn, row_factory=dict_row, prepare_threshold=None, options="-c deadlock_timeout=1")
        self.db.adapters.register_loader("uuid", TextLoader)
        self.db.add_notice_handler(self._note)
        self.pid, self._attempt = self.db.info.backend_pid, None

    def run(self, transaction):
        for _ in self.steps(transaction):
            pass

    def steps(self, transaction):
        """Yields wherever another session may usefully come in between."""
        transaction.began = next(_clock)
        try:
            self.db.execute(
                f"SET default_transaction_isolation = '{transaction.isolation}'; "
                f"SET everwas.context = '{json.dumps(transaction.context)}'"
            )
            if transaction.is_procedure:
                # It commits by itself, so an error leaves open how far it got.
                transaction.fate = "unknown"
                self._call(transaction, transaction.calls[0])
                transaction.fate = "committed"
            else:
                yield from self._in_transaction(transaction)
        except (psycopg.errors.SerializationFailure, psycopg.errors.DeadlockDetected) as error:
            transaction.fate = "unknown" if transaction.is_procedure else error.sqlstate
            with suppress(psycopg.OperationalError):
                self.db.rollback()
        except psycopg.OperationalError:
            if not self.db.broken:
                raise
            # The server may still finish what it was sent.
            transaction.fate = transaction.fate or "lost"
            return
        transaction.ended = next(_clock)

    def _in_transaction(self, transaction):
        has_savepoints, commits = transaction.undoes is not None, transaction.commits
        self.db.execute(f"BEGIN; {transaction.opening}; SELECT")
        for number, call in enumerate(transaction.calls):
            yield
            if has_savepoints:
                self.db.execute("SAVEPOINT call")
            attempt = self._call(transaction, call)
            if not has_savepoints and attempt.problem:
                commits = False
                break
            if has_savepoints:
                attempt.is_undone = number in transaction.undoes
                if attempt.is_undone and not attempt.problem:
                    yield
                self.db.execute("ROLLBACK TO call" if attempt.problem or attempt.is_undone else "RELEASE call")
        yield
        transaction.fate = "unknown" if commits else "rolled back"
        self.db.execute("COMMIT" if commits else "ROLLBACK")
        transaction.fate = "committed" if commits else "rolled back"

    def _call(self, transaction, call):
        attempt = self._attempt = Attempt(call, next(_clock))
        transaction.attempts.append(attempt)
        try:
            cursor = self.db.execute(*_query(call))
        except psycopg.Error as error:
            if (error.sqlstate or "").startswith("PT"):
                attempt.problem = json.loads(error.diag.message_detail)
            else:
                error.add_note(repr(transaction))
                raise
        else:
            rows = _foreseeable(cursor.fetchall()) if cursor.description else None
            if [column.name for column in cursor.description or []] == [call.name]:
                attempt.result = None if rows[0][call.name] == "" else rows[0][call.name]
            else:
                attempt.result = rows[0] if call.routine.is_procedure and rows else rows
        attempt.ended = next(_clock)
        return attempt

    def _note(self, notice):
        kind, _, detail = notice.message_primary.partition(" ")
        if kind == "saved":
            self._attempt.written.append(dict(zip(MEMBERS, json.loads(detail), strict=True)))
            self._attempt.changed.add(self._attempt.written[-1]["entityId"])
        elif kind == "changed":
            self._attempt.changed.add(detail)


def _query(call):
    verb = "CALL" if call.routine.is_procedure else "SELECT * FROM"
    names = ", ".join(f'"{name}" => %s' for name in call.arguments)
    return f"{verb} everwas.{call.name}({names})", list(map(sent, call.arguments.values()))


def sent(argument):
    if isinstance(argument, tuple):
        return "{" + ",".join(map(json.dumps, argument)) + "}"
    return Jsonb(argument) if isinstance(argument, dict | list) else argument


def _foreseeable(result):
    if isinstance(result, list):
        return list(map(_foreseeable, result))
    if isinstance(result, dict):
        return {name: _foreseeable(part) for name, part in result.items() if name not in _MADE_UP}
    return result
