"""Today's tables, added up from the steps."""

import re
from dataclasses import dataclass, field

from procedures.named_rows import arguments

# While a statement is taken apart, each of its comments is a number between two of these.
_MARK = "\0"
_COMMENTS = rf"(?:{_MARK}\d+{_MARK}\s*)*"


@dataclass
class Table:
    opening: str
    parts: list[str]
    closing: str
    indexes: list[str] = field(default_factory=list)


class Schema:
    def __init__(self, steps: str) -> None:
        self.tables: dict[str, Table] = {}
        self.sequences: list[str] = []
        self._comments: list[str] = []
        for statement in re.sub(r"--.*", self._marked, steps).split(";"):
            # Only the comment right above a statement is about it.
            self._apply(statement.strip().rpartition("\n\n")[2].lstrip())

    def _marked(self, comment: re.Match[str]) -> str:
        self._comments.append(comment[0])
        return f"{_MARK}{len(self._comments) - 1}{_MARK}"

    def _apply(self, statement: str) -> None:
        def match(pattern: str) -> re.Match[str] | None:
            return re.match(f"(?s)({_COMMENTS}){pattern}", statement)

        if made := match(r"CREATE (?:UNLOGGED )?TABLE everwas\.(\w+) \("):
            parts = list(arguments(statement, made.end()))
            closing = statement[made.end() + len(",".join(parts)) :]
            self.tables[made[2]] = Table(made[0], [part.strip() for part in parts], closing)
        elif index := match(r"CREATE (?:UNIQUE )?INDEX \w+\s+ON everwas\.(\w+)"):
            self.tables[index[2]].indexes.append(re.sub(r"\n +(?=CREATE)", "\n", statement).replace(" " * 8, " " * 4))
        elif match(r"CREATE (?:UNLOGGED )?SEQUENCE"):
            self.sequences.append(statement)
        elif dropped := match(r"DROP TABLE everwas\.(\w+)"):
            del self.tables[dropped[2]]
        elif altered := match(r"ALTER TABLE everwas\.(\w+)"):
            table = self.tables[altered[2]]
            for action in arguments(statement + ")", altered.end()):
                verb, rest = action.split(maxsplit=1)
                if verb == "ADD":
                    table.parts.append(altered[1].replace("\n", "\n    ") + rest)
                elif verb == "DROP":
                    name = rest.removesuffix(" CASCADE")
                    table.parts = [part for part in table.parts if not re.match(rf"{_COMMENTS}{name} ", part)]
                elif changed := re.fullmatch(r"(CONSTRAINT \w+) (DEFERRABLE)", rest):
                    table.parts = [f"{part} {changed[2]}" if changed[1] in part else part for part in table.parts]

    def __str__(self) -> str:
        blocks = []
        for table in self.tables.values():
            parts = sorted(table.parts, key=lambda part: bool(re.match(f"{_COMMENTS}CONSTRAINT ", part)))
            made = table.opening + ",".join(f"\n    {part}" for part in parts) + f"\n{table.closing}"
            blocks.append("".join(f"{statement};\n" for statement in [made, *table.indexes]))
        blocks.append("".join(f"{sequence};\n" for sequence in self.sequences))
        return re.sub(rf"{_MARK}(\d+){_MARK}", lambda mark: self._comments[int(mark[1])], "\n".join(blocks))
