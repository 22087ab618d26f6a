"""The last step of a command that changes what reports say."""

from everwas import Store
from everwas.activity.refreshing import refresh_if_possible
from everwas.cli.output import working


def refresh_reports(store: Store) -> None:
    with working("Summarising") as say:
        refresh_if_possible(store, say)
