"""`everwas prune`."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from everwas import Invalid, Store
from everwas.cli import options as o
from everwas.cli.confirming import DryRun, Yes, confirm_change
from everwas.cli.output import print_json, print_lines, working
from everwas.cli.waiting import writing
from everwas.ui.clock import Clock
from everwas.ui.lookups import history_name


def prune(
    context: typer.Context,
    before: Annotated[str | None, typer.Argument(metavar="BEFORE", help="A time, or a period for its start.")] = None,
    keep_days: Annotated[
        int | None, typer.Option(min=0, max=100_000, metavar="N", help="In place of BEFORE: keep this many days.")
    ] = None,
    table: o.OfTable = None,
    name: o.OfHistory = None,
    time_zone: o.TimeZone = None,
    batch_size: o.BatchSize = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: o.AsJson = False,
) -> None:
    """Remove the changes of tracked tables before a time, for good. Reads of that time and later stay the same."""
    if (before is None) == (keep_days is None):
        raise Invalid("Give either BEFORE or --keep-days.")
    clock = Clock(time_zone)
    limit = clock.optional_moment(before) or datetime.now(UTC) - timedelta(days=keep_days or 0)
    until = f"before {clock.show(limit)} ({clock.name})"
    with writing(context.obj) as store:
        chosen = history_name(store, table, name)
        if dry_run or not yes:
            with working("Counting"):
                counts = _counts(store, limit, chosen)
            count = sum(counts.values())
            lines = [f"This would remove {count:,} changes from {until}."]
            lines += [f"  {each}: {removed:,}" for each, removed in counts.items() if removed]
        if not dry_run and (yes or count):
            if not yes:
                confirm_change(lines, is_final=True)
            with working("Pruning") as say:
                count = store.prune(limit, chosen, batch_size=batch_size, on_notice=say)
            lines = [f"Removed {count:,} changes from {until}."]
    if as_json:
        print_json({"changesRemoved": count})
    else:
        print_lines(lines)


def _counts(store: Store, limit: datetime, chosen: str | None) -> dict[str, int]:
    labels = {each.resource_name: each.tracked for each in store.list_tables()}
    names = labels if chosen is None else [chosen]
    return {labels.get(name) or name: store.prune(limit, name, dry_run=True) for name in names}
