"""Personal activity: importing from ActivityWatch's files and server, and from files of versions."""

from everwas.activity.importing import import_file
from everwas.activity.pulling import pull
from everwas.activity.recording import add_entry
from everwas.activity.report import Counts, ImportReport

__all__ = ["Counts", "ImportReport", "add_entry", "import_file", "pull"]
