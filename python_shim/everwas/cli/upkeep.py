"""Commands that check and mend the store."""

import typer
from rich.filesize import decimal

from everwas import connect
from everwas.cli import options as o
from everwas.cli.output import complain, print_json, print_result, print_results, print_table, visible, working
from everwas.cli.waiting import writing

commands = typer.Typer()
_PANEL = "Upkeep"


@commands.command(rich_help_panel=_PANEL)
def verify(context: typer.Context, as_json: o.AsJson = False) -> None:
    """Check every version and every derived row. The exit status is 1 if there is a fault."""
    with connect(context.obj, any_format=True) as store, working("Verifying"):
        faults = store.verify()
    if faults:
        headers = ["CHECK", "ENTITY", "VERSION", "DETAIL"]
        print_results(faults, as_json, headers, lambda f: (f.check_name, f.entity_id, f.version_id, f.detail))
        complain(f"The store is not sound; faults found: {len(faults)}.")
        raise typer.Exit(1)
    if not as_json:
        print("The store is sound.")


@commands.command(rich_help_panel=_PANEL)
def rebuild(context: typer.Context, batch_size: o.BatchSize = None, as_json: o.AsJson = False) -> None:
    """Mend every derived row. The exit status is 1 if a version itself is damaged."""
    warnings: list[str] = []
    with writing(context.obj, any_format=True) as store, working("Rebuilding") as say:
        mended = store.rebuild(batch_size, on_notice=say, on_warning=warnings.append)
    print_result({"rowsMended": mended}, as_json, f"Rows mended: {mended}.")
    for warning in warnings:
        complain(warning)
    if warnings:
        raise typer.Exit(1)


@commands.command(rich_help_panel=_PANEL)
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
    print(f"Format version: {found['formatVersion']}. Writers: {found['writers']}.")
    for index in found["indexes"]:
        kind = "Unique index" if index["isUnique"] else "Index"
        print(visible(f"{kind} of {index['resourceName']}: {', '.join(index['paths'])}."))
    for retirement in found["unfinishedRetirements"]:
        print(visible("Unfinished: the retirement of {path} from {resourceName}; run it again.".format(**retirement)))
