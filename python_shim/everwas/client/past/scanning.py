"""Finding where a query names tables. It follows only as much of SQL's grammar as that needs."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from everwas.client.past.blocks import refusal

_TOKEN = re.compile(
    r"""(?P<space> \s+ | --[^\n]* )
      | (?P<comment> /\* )
      | [eE]'(?: [^'\\] | \\. | '' )*+' | '(?: [^'] | '' )*+' | (?P<tag> \$(?: [^\W\d]\w* )?\$ ) .*? (?P=tag)
      | %\([^)\s]*\)[sbt] | %% | %[sbt]\b | \$\d+ | \d[\w.]*
      | "(?P<quoted> (?: [^"] | "" )++ )"
      | (?P<word> [^\W\d][\w$]* )
      | .""",
    re.DOTALL | re.VERBOSE,
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")

_READS = {"select", "with", "values", "table", "explain", "declare", "("}
_HARMLESS = {"savepoint", "release", "rollback", "commit", "begin", "start", "end", "set", "reset", "show"}
_HARMLESS |= {"fetch", "move", "close", ";"}
_WRITES = {"insert", "update", "delete", "merge"}
_LOCKS = {"update", "share", "no", "key"}
_CLAUSES = {"where", "having", "window", "order", "limit", "offset", "fetch", "union", "intersect", "except", "for"}
_NO_ALIAS = _CLAUSES | {"group", "join", "inner", "left", "right", "full", "cross", "natural", "on", "using"}


class Token(NamedTuple):
    start: int
    end: int
    word: str
    """A keyword in lower case, or a sign. Empty for a quoted name, and for a word after a dot or AS."""
    name: str | None


@dataclass
class Reference:
    """A table in a FROM list. `first` and `last` count tokens."""

    parts: tuple[str, ...]
    first: int
    last: int
    alias: str | None
    select: "Select"
    is_whole_query: bool = False


@dataclass
class Select:
    """Its lists, each item as the numbers of its tokens."""

    outputs: list[list[int]] = field(default_factory=lambda: [[]])
    groups: list[list[int]] = field(default_factory=lambda: [[]])


@dataclass
class _Level:
    """What is known inside one pair of brackets."""

    own_names: set[str]
    select: Select | None = None
    clause: str = ""
    wants_table: bool = False
    is_recursive: bool = False
    naming: str | None = None


def tokens_of(statement: str) -> list[Token]:
    tokens: list[Token] = []
    at = 0
    while match := _TOKEN.match(statement, at):
        start, at = match.span()
        if match["comment"]:
            at = _end_of_comment(statement, start)
        elif match["quoted"]:
            tokens.append(Token(start, at, "", match["quoted"].replace('""', '"')))
        elif match["word"]:
            # PostgreSQL folds only the letters from A to Z.
            name = match["word"].encode().lower().decode()
            is_label = bool(tokens) and tokens[-1].word in (".", "as") and name not in ("not", "materialized")
            tokens.append(Token(start, at, "" if is_label else name, name))
        elif not match["space"]:
            tokens.append(Token(start, at, match[0], None))
    return tokens


def _end_of_comment(statement: str, start: int) -> int:
    depth = 0
    for edge in _COMMENT_EDGE.finditer(statement, start):
        depth += 1 if edge[0] == "/*" else -1
        if not depth:
            return edge.end()
    return len(statement)


def dotted(tokens: list[Token], first: int) -> tuple[str, ...]:
    """The parts of the name that begins there."""
    parts = []
    for no in range(first, len(tokens), 2):
        if (name := tokens[no].name) is None or (no > first and tokens[no - 1].word != "."):
            break
        parts.append(name)
    return tuple(parts)


class Scanner:
    def __init__(self, tokens: list[Token]) -> None:
        """It refuses anything that writes or locks."""
        self._tokens, self._levels = tokens, [_Level(set())]
        self.references: list[Reference] = []
        for no in range(len(tokens)):
            self._check(no)
            self._take(no)

    def _word(self, no: int) -> str:
        return self._tokens[no].word if 0 <= no < len(self._tokens) else ";"

    def _check(self, no: int) -> None:
        before, word, after = self._word(no - 1), self._word(no), self._word(no + 1)
        if word == "for" and after in _LOCKS and self._levels[-1].select:
            raise refusal("a locking read")
        if before == ";" and word not in _READS | _HARMLESS:
            raise refusal(word.upper() or "this statement")
        # These four are also names of columns, so they count only where a query could begin.
        level, is_in_with = self._levels[-1], len(self._levels) > 1 and self._levels[-2].clause == "with"
        begins_query = not level.select and (len(self._levels) == 1 or level.clause == "with")
        begins_query |= is_in_with and before == "(" and self._word(no - 2) in ("as", "materialized")
        if word == "into" or (word in _WRITES and begins_query):
            raise refusal("a write")

    def _take(self, no: int) -> None:
        level, word = self._levels[-1], self._word(no)
        if word in (")", "]") and len(self._levels) > 1:
            self._levels.pop()
        elif word == ";":
            self._levels = [_Level(set())]
        elif word in ("(", "["):
            self._note(level, no)
            inner = _Level(set(level.own_names))
            if level.wants_table:
                inner.select, inner.clause, inner.wants_table = level.select, "from", True
            level.wants_table = False
            self._levels.append(inner)
        elif not self._begins_clause(level, no):
            self._continue_clause(level, no)

    def _begins_clause(self, level: _Level, no: int) -> bool:
        before, word = self._word(no - 1), self._word(no)
        is_from = word == "from" and before not in ("distinct", "rows")
        if word in ("select", "table") or (word == "values" and self._word(no + 1) == "(" and before != ","):
            level.own_names |= {level.naming} if level.naming else set()
            level.select, level.clause = Select(), word
        elif word == "with" and (before in ("(", ";") or not level.select):
            level.clause, level.is_recursive, level.select = word, self._word(no + 1) == "recursive", None
        elif level.select and (word in _CLAUSES or is_from or (word, self._word(no + 1)) == ("group", "by")):
            level.clause = word
        else:
            return False
        level.wants_table = level.clause in ("from", "table")
        return True

    def _continue_clause(self, level: _Level, no: int) -> None:
        before, token = self._word(no - 1), self._tokens[no]
        if level.clause == "with":
            if token.name and token.word != "recursive" and before in ("with", "recursive", ","):
                # A query's name hides a table in the later queries, and in its own only if that is recursive.
                level.own_names |= {name for name in (level.naming, level.is_recursive and token.name) if name}
                level.naming = token.name
        elif level.clause == "from" and token.word in (",", "join"):
            level.wants_table = True
        elif level.wants_table and token.word not in ("only", "lateral"):
            level.wants_table = False
            self._take_table(level, no)
        else:
            self._note(level, no)

    def _note(self, level: _Level, no: int) -> None:
        if level.select and level.clause in ("select", "group"):
            items = level.select.outputs if level.clause == "select" else level.select.groups
            if self._word(no) == ",":
                items.append([])
            elif items[-1] or self._word(no) not in ("by", "distinct", "all"):
                items[-1].append(no)

    def _take_table(self, level: _Level, no: int) -> None:
        parts = dotted(self._tokens, no)
        last = no + 2 * len(parts) - 2
        if not (parts and level.select) or self._word(last + 1) == "(" or (parts[0] in level.own_names and last == no):
            return
        alias_no = last + 1 + (self._word(last + 1) == "as")
        has_alias = alias_no < len(self._tokens) and self._word(alias_no) not in _NO_ALIAS
        first = no - (self._word(no - 1) == "only")
        is_whole_query = level.clause == "table"
        alias = self._tokens[alias_no].name if has_alias else None
        self.references.append(Reference(parts, first - is_whole_query, last, alias, level.select, is_whole_query))
