"""Reading the manual's examples, and running those in SQL. A `text` block right after a block is its output."""

import os
import re

from psycopg.conninfo import conninfo_to_dict

from tests.support.cluster import ROOT

MARK = "-- end of example --"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```(?:\n\n```text\n(.*?)```)?", (ROOT / page).read_text(), re.DOTALL)


def tidy(text):
    return [line.rstrip() for line in text.splitlines() if line.strip()]


def environment_of(cluster):
    address = conninfo_to_dict(cluster.dsn)
    return {f"PG{name.upper()}": address[name] for name in ("host", "port", "user")} | {
        "PATH": f"{cluster.programs}:{os.environ['PATH']}"
    }


def check_sql(cluster, dsn, page):
    examples = blocks(page, "sql")
    script = "".join(f"{code}\\echo {MARK}\n" for code, _ in examples)
    printed = cluster.psql(dsn, "-q", "-P", "footer=off", input=f"SET timezone = 'UTC';\n{script}").stdout.split(MARK)
    assert (
        [tidy(out) for out, (_, shown) in zip(printed, examples, strict=False) if shown]
        == [tidy(shown) for _, shown in examples if shown]
        != []
    )
