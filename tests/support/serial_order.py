"""The search for an order in which the model, given one transaction after the other, answers as the store did.

The feed cannot give that order: a transaction that wrote nothing has no place in it.

- A transaction that ended before another began comes first. So does one that ended before the other made a call
  that returned an entity which it had changed, however old the other's snapshot was.
- A raised problem takes back its call's locks. So it needs a place of its own, where the model refuses too, after the
  calls that its transaction had made before. So does a call that found nothing to do without taking a lock.
- A procedure takes a place for each of its commits.
- What got no answer may have happened or not, and a procedure in part.
"""

import math
from dataclasses import dataclass

from tests.support.model.outcomes import Rejected, Undecided, Unwritten

# A state can take a quarter of a megabyte.
MOST_STATES = 20_000


@dataclass(eq=False)
class Piece:
    """Calls that nothing may come between."""

    transaction: object
    attempts: list
    began: int
    ended: float
    is_kept: bool = True

    @property
    def is_optional(self):
        return self.is_kept and self.transaction.fate == "unknown"

    def precedes(self, other):
        if self.ended < other.began:
            return True
        changed = set().union(*(attempt.changed for attempt in self.attempts)) if self.is_kept else set()
        return any(self.ended < attempt.began and changed & _returned(attempt) for attempt in other.attempts)


def _returned(attempt):
    return {row.get("entity_id") for row in attempt.result} if isinstance(attempt.result, list) else set()


def pieces_of(transaction):
    if transaction.is_procedure:
        return [Piece(transaction, transaction.attempts, transaction.began, transaction.ended)][
            : len(transaction.attempts)
        ]
    pieces, kept = [], []
    for attempt in transaction.attempts:
        if attempt.problem or attempt.was_idle:
            pieces.append(Piece(transaction, [*kept, attempt], transaction.began, attempt.ended, is_kept=False))
        elif not attempt.is_undone:
            kept.append(attempt)
    if kept and transaction.fate in ("committed", "unknown"):
        pieces.append(Piece(transaction, kept, transaction.began, transaction.ended))
    return pieces


class Search:
    """`differences` takes a model, and says how it differs from the store as it is now."""

    def __init__(self, transactions, differences):
        self.pieces = sorted((p for t in transactions for p in pieces_of(t)), key=lambda piece: piece.ended)
        self.earlier = {p: {q for q in self.pieces if q is not p and q.precedes(p)} for p in self.pieces}
        self.differences, self.tried, self.depth, self.obstacles = differences, {}, -1, []
        self.transactions = transactions

    def report(self):
        return "\n".join([*map(repr, self.transactions), "The orders that got furthest:", *self.obstacles])

    def final_model(self, model, done=frozenset(), begun=None):
        """The model after the first order that fits, or None. `begun` has the steps so far of procedures."""
        begun = begun or {}
        tried = self.tried.setdefault((done, frozenset((p, len(steps)) for p, steps in begun.items())), [])
        facts = model.facts(), {piece: [before.facts() for before, _ in steps] for piece, steps in begun.items()}
        if facts in tried:
            return None
        tried.append(facts)
        if sum(map(len, self.tried.values())) > MOST_STATES:
            raise RuntimeError(f"The search gave up.\n{self.report()}")
        if len(done) == len(self.pieces):
            return None if self._obstacle(done, self.differences(model)) else model

        ready = [piece for piece in self.pieces if piece not in done and self.earlier[piece] <= done]
        for piece in ready:
            # What leaves no trace can take the first place that fits.
            if not piece.is_kept and any(self._after_calls(model, piece, piece.attempts, done)):
                return self.final_model(model, done | {piece}, begun)
        for piece in (piece for piece in ready if piece.is_kept):
            others = {other: steps for other, steps in begun.items() if other is not piece}
            for after, steps in self._after(model, piece, begun.get(piece, ()), done):
                place = (done, others | {piece: steps}) if steps else (done | {piece}, others)
                if final := self.final_model(after, *place):
                    return final
        return None

    def _obstacle(self, done, text):
        """Keeps those that came latest, for the message."""
        if text and len(done) > self.depth:
            self.depth, self.obstacles = len(done), []
        if text and len(done) == self.depth and text not in self.obstacles:
            self.obstacles.append(text)
        return text

    def _after(self, model, piece, steps, done):
        """Yields each model that may follow, with the procedure's steps so far if it goes on."""
        if piece.transaction.is_procedure:
            yield from self._after_step(model, piece, piece.attempts[0], steps, done)
        else:
            yield from ((after, ()) for after in self._after_calls(model, piece, piece.attempts, done))
        if piece.is_optional:
            yield model, ()

    def _after_calls(self, model, piece, attempts, done):
        if not attempts:
            yield model
            return
        for after, _ in self._after_step(model, piece, attempts[0], (), done):
            yield from self._after_calls(after, piece, attempts[1:], done)

    def _after_step(self, model, piece, attempt, steps, done, choices=()):
        def entered(before, choices):
            entering = before.copy()
            is_taken_back = attempt.problem and not (attempt.written and piece.transaction.is_procedure)
            written = None if is_taken_back else attempt.written
            entering.begin_call(piece.transaction.context, written, choices, attempt.call.routine.is_unordered)
            return entering

        all_steps = (*steps, (model, choices))
        models = [entered(*step) for step in all_steps]
        try:
            answer = _answer(attempt.call, models)
        except Undecided as undecided:
            for choice in range(undecided.args[0]):
                yield from self._after_step(model, piece, attempt, steps, done, (*choices, choice))
            return
        except Unwritten as unwritten:
            self._obstacle(done, f"{piece.transaction.label}: {attempt.call.name} should save {unwritten}")
            return
        if answer is _GOES_ON:
            yield models[-1], all_steps
        elif attempt.was_idle and not attempt.problem and models[-1].facts() != model.facts():
            self._obstacle(done, f"{piece.transaction.label}: {attempt.call.name} should change something")
        elif attempt.ended == math.inf or answer == (attempt.problem or attempt.result):
            yield (model if isinstance(answer, Rejected) else models[-1]), ()
        else:
            self._obstacle(done, f"{piece.transaction.label}: {attempt.call.name} should give {answer!r}")


_GOES_ON = object()


def _answer(call, models):
    """A generator cannot be copied, so a procedure runs from its start again, on what each of its steps saw."""
    try:
        answer = call.routine.apply(models[0], **call.arguments)
        if not call.routine.is_procedure:
            return answer
        for model in [None, *models[1:]]:
            answer.send(model)
    except StopIteration as stop:
        return stop.value
    except Rejected as rejection:
        return rejection
    return _GOES_ON
