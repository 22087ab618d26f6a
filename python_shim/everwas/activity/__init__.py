"""Personal activity: importing from ActivityWatch's files and server, and from files of versions."""

from everwas.activity.importing import import_file
from everwas.activity.pulling import pull
from everwas.activity.recording import add_entry
from everwas.activity.report import Counts, ImportReport
from everwas.client.activity_results import (
    ActivityObserver,
    ActivityPeriod,
    ActivityTotal,
    BucketName,
    FoundActivity,
    RecordedEvent,
    UnwatchedDay,
)

__all__ = [
    "ActivityObserver",
    "ActivityPeriod",
    "ActivityTotal",
    "BucketName",
    "Counts",
    "FoundActivity",
    "ImportReport",
    "RecordedEvent",
    "UnwatchedDay",
    "add_entry",
    "import_file",
    "pull",
]
