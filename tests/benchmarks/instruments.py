"""A made-up register of instruments. Record n is the same in every run."""

import json
from datetime import date, timedelta

from tests.benchmarks import workload
from tests.support.cluster import connect, value

FREE = {"serial": workload.field("string"), "price": workload.field("number"), "due": workload.field("string")}
RULES = {"serial": {"maxLength": 20}, "price": {"minimum": 0}, "due": {"format": "date"}}
CONSTRAINED = {name: FREE[name] | rule for name, rule in RULES.items()}


def contents(first, last):
    return [
        {"serial": f"S{n * 7919 % 10**7:07}", "price": n % 9000 / 4, "due": str(date(2026, 1, 1) + timedelta(n % 700))}
        for n in range(first, last)
    ]


def register(cluster, fields, *indexes, dsn=None):
    """In SQL, because the client refuses a store of an earlier format."""
    connection = connect(dsn or cluster.installed())
    schema = {"versionId": value(connection, "SELECT everwas.define_type('instruments', %s)", json.dumps(fields))}
    for path in indexes:
        connection.execute("SELECT everwas.define_index('instruments', %s, %s)", [[path], path == "serial"])

    def versions(first, last):
        return [
            workload.version(n, "record", "business", c, schema) for n, c in enumerate(contents(first, last), first)
        ]

    return connection, versions
