"""Personal activity: reading ActivityWatch's files, and files of versions."""

from everwas.activity.importing import import_file
from everwas.activity.report import Counts, ImportReport

__all__ = ["Counts", "ImportReport", "import_file"]
