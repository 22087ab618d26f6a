"""`everwas redact-contexts`."""

from typing import Annotated, Any

import typer

from everwas.cli import options as o
from everwas.cli.confirming import DryRun, Yes, confirm_change, rehearsing
from everwas.cli.output import json_text, print_result
from everwas.cli.waiting import writing


def redact_contexts(
    context: typer.Context,
    context_containing: Annotated[
        Any, o.json_argument("CONTEXT", """What the contexts contain, such as '{"actor": "u17"}'.""")
    ],
    replacements: Annotated[
        Any, o.json_argument("REPLACEMENTS", """Members and their new values, such as '{"actor": "erased"}'.""")
    ],
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: o.AsJson = False,
) -> None:
    """Overwrite members of every context that contains some JSON, for good."""

    def described(verb: str, count: int) -> str:
        return f"{verb} {json_text(replacements)} into {count:,} contexts that contain {json_text(context_containing)}."

    with writing(context.obj) as store:
        if dry_run or not yes:
            with rehearsing(context.obj) as rehearsal:
                count = rehearsal.redact_contexts(context_containing, replacements)
            sentence = described("This would write", count)
        if not dry_run and (yes or count):
            if not yes:
                confirm_change([sentence], is_final=True)
            count = store.redact_contexts(context_containing, replacements)
            sentence = described("Wrote", count)
    print_result({"contextsChanged": count}, as_json, sentence)
