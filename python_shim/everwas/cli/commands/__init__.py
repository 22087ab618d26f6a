"""One module for each command, by the command's name."""

from collections.abc import Callable

from typer import Typer

from everwas.cli.commands import (
    add,
    archive,
    category,
    changes,
    delete,
    demo,
    devices,
    diff,
    export,
    forget,
    get,
    history,
    import_,
    list_,
    migrate,
    observations,
    private,
    psql,
    rebuild,
    redact,
    referrers,
    report,
    restore,
    retire_field,
    revert,
    scrub,
    search,
    serve,
    server,
    stats,
    summary,
    timeline,
    trace,
    undo,
    verify,
)

# As --help lists them. A Typer is a command that has commands of its own.
PANELS: dict[str, dict[str, Callable[..., None] | Typer]] = {
    "Starting": {
        "demo": demo.demo,
        "migrate": migrate.migrate,
        "psql": psql.psql,
        "serve": serve.serve,
        "server": server.server,
    },
    "Data in and out": {"import": import_.import_files, "export": export.export, "restore": restore.restore},
    "Activity": {
        "report": report.report,
        "search": search.search,
        "add": add.add,
        "devices": devices.devices,
        "category": category.category,
    },
    "Reading": {
        "get": get.get,
        "list": list_.list_entities,
        "observations": observations.observations,
        "referrers": referrers.referrers,
        "trace": trace.trace,
        "history": history.history,
        "diff": diff.diff,
        "changes": changes.changes,
        "summary": summary.summary,
        "timeline": timeline.timeline,
    },
    "Correcting": {"archive": archive.archive, "revert": revert.revert, "undo": undo.undo},
    "Removing": {
        "delete": delete.delete,
        "redact": redact.redact,
        "forget": forget.forget,
        "retire-field": retire_field.retire_field,
        "scrub": scrub.scrub,
        "private": private.private,
    },
    "Upkeep": {"verify": verify.verify, "rebuild": rebuild.rebuild, "stats": stats.stats},
}
