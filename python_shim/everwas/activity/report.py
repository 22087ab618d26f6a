"""What an import did."""

from dataclasses import astuple, dataclass, field

KEPT_REFUSALS = 100


@dataclass(frozen=True)
class Refusal:
    file: str
    where: str
    cause: str

    def __str__(self) -> str:
        return f"{self.file}, {self.where}: {self.cause}"


@dataclass
class Counts:
    """Each event or version of a file counts in one of the first five."""

    added: int = 0
    grown: int = 0
    already_there: int = 0
    left_out: int = 0
    refused: int = 0
    replaced_characters: int = 0
    shorter: int = field(default=0, compare=False)
    """Of those already there, the copies that are shorter than what is stored."""
    hidden: int = field(default=0, compare=False)
    """Of those added, the ones whose text a privacy rule kept out."""
    skipped: int = field(default=0, compare=False)
    running: int = field(default=0, compare=False)
    """Of those left out, the ones that a privacy rule skips, and the stopwatches that still run."""
    corrected: int = field(default=0, compare=False)
    """Of those already there, the stopwatches that have taken a new label or an earlier end."""

    def note(self, outcome: str, is_hidden: bool = False) -> None:
        self.added += outcome == "added"
        self.grown += outcome == "grown"
        self.already_there += outcome in ("already_there", "shorter", "shrunk", "relabelled")
        self.corrected += outcome in ("shrunk", "relabelled")
        self.left_out += outcome in ("deleted", "skipped", "running")
        self.shorter += outcome == "shorter"
        self.hidden += is_hidden and outcome == "added"
        self.skipped += outcome == "skipped"
        self.running += outcome == "running"

    @property
    def in_store(self) -> int:
        return self.added + self.grown + self.already_there


@dataclass
class ImportReport:
    sources: dict[str, Counts] = field(default_factory=dict)
    """Counts for each bucket, and under "versions" for files of versions."""
    refusals: list[Refusal] = field(default_factory=list)
    """Only the first hundred, so that memory stays flat."""

    @property
    def total(self) -> Counts:
        return Counts(*map(sum, zip(*map(astuple, self.sources.values()), strict=True)))

    def counts_of(self, source: str) -> Counts:
        return self.sources.setdefault(source, Counts())

    def note_refusal(self, counts: Counts, refusal: Refusal) -> None:
        counts.refused += 1
        if len(self.refusals) < KEPT_REFUSALS:
            self.refusals.append(refusal)
