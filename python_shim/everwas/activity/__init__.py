"""Personal activity: importing from ActivityWatch's files and server, and from files of versions."""

from everwas.activity.importing import import_file
from everwas.activity.pulling import pull
from everwas.activity.recording import add_entry
from everwas.activity.report import Counts, ImportReport
from everwas.client.activity_results import (
    ActivityEntry,
    ActivityObserver,
    ActivityPeriod,
    ActivityTotal,
    BucketName,
    CategoryRule,
    FoundActivity,
    ImportedRule,
    Mention,
    Move,
    MovedTime,
    Overlap,
    RecordedEvent,
    RowNotes,
    StrayBucket,
    UnwatchedDay,
)

__all__ = [
    "ActivityEntry",
    "ActivityObserver",
    "ActivityPeriod",
    "ActivityTotal",
    "BucketName",
    "CategoryRule",
    "Counts",
    "FoundActivity",
    "ImportReport",
    "ImportedRule",
    "Mention",
    "Move",
    "MovedTime",
    "Overlap",
    "RecordedEvent",
    "RowNotes",
    "StrayBucket",
    "UnwatchedDay",
    "add_entry",
    "import_file",
    "pull",
]
