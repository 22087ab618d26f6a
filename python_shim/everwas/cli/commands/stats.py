"""`everwas stats`."""

import typer
from rich.filesize import decimal

from everwas import connect
from everwas.cli import options as o
from everwas.cli.output import print_json, print_table, visible


def stats(context: typer.Context, as_json: o.AsJson = False) -> None:
    """Show counts and sizes."""
    with connect(context.obj) as store:
        found = store.stats()
    if as_json:
        print_json(found)
        return
    for heading, key in [("CATEGORY", "categories"), ("TYPE", "types")]:
        if found[key]:
            print_table(
                [heading, "ENTITIES", "VERSIONS", "CONTENT"],
                (
                    (name, f"{n['entities']:,}", f"{n['versions']:,}", decimal(n["contentBytes"]))
                    for name, n in sorted(found[key].items())
                ),
            )
            print()
    print_table(
        ["TABLE", "ROWS TAKE", "INDEXES TAKE"],
        ((name, decimal(n["tableBytes"]), decimal(n["indexBytes"])) for name, n in sorted(found["tables"].items())),
    )
    print("\nDeleted: {entities:,} entities, with {versions:,} versions.".format(**found["tombstones"]))
    if archived := ", ".join(f"{count:,} of {name}" for name, count in sorted(found["archived"].items())):
        print(visible(f"Archived: {archived}."))
    if found["redactions"]:
        print(f"Redactions: {found['redactions']:,}.")
    print(f"Format version: {found['formatVersion']}. Writers: {found['writers']}.")
    for index in found["indexes"]:
        kind = "Unique index" if index["isUnique"] else "Index"
        print(visible(f"{kind} of {index['resourceName']}: {', '.join(index['paths'])}."))
    for name, table in sorted(found["trackedTables"].items()):
        state = f"Tracked: the table {table}, as {name}." if table else f"No longer tracked: {name}."
        print(visible(f"{state} Changes: {found['tableChanges'].get(name, 0):,}."))
    for retirement in found["unfinishedRetirements"]:
        print(visible("Unfinished: the retirement of {path} from {resourceName}; run it again.".format(**retirement)))
