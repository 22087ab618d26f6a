"""Creating, updating and deleting one entity a commit, beside functions that write the same rows with no rule."""

from pathlib import Path

import orjson

from tests.benchmarks.instruments import FREE, contents, register
from tests.benchmarks.measure import print_rates, take_turns

ROUNDS, PER_ROUND = 25, 200


class Writer:
    """Each round of updates and of deletions takes the entities that the same round has created."""

    def __init__(self, connection, schema):
        self.connection, self.schema, self.versions = connection, schema, {}

    def _round(self, round_no, call, arguments):
        def action():
            query = f"SELECT * FROM {self.schema}.{call}"
            self.versions[round_no] = [self.connection.execute(query, each).fetchone() for each in arguments]

        return action, PER_ROUND

    def create(self, round_no):
        return self._round(round_no, "create_entity('instruments', %s)", [[text] for text in _texts(round_no)])

    def update(self, round_no):
        pairs = zip(self.versions[round_no], _texts(ROUNDS + round_no), strict=True)
        return self._round(round_no, "update_entity(%s, %s)", [[version[1], text] for version, text in pairs])

    def delete(self, round_no):
        return self._round(round_no, "delete_entity(%s)", [version[:1] for version in self.versions[round_no]])


def _texts(round_no):
    return [orjson.dumps(content).decode() for content in contents(round_no * PER_ROUND, (round_no + 1) * PER_ROUND)]


def run(cluster):
    floor, serial, parallel = (register(cluster, FREE)[0] for _ in range(3))
    floor.execute((Path(__file__).parent / "single_floor.sql").read_bytes())
    parallel.execute("SELECT everwas.set_writers('parallel')")
    writers = {
        "floor": Writer(floor, "floor"),
        "serial": Writer(serial, "everwas"),
        "parallel": Writer(parallel, "everwas"),
    }
    for verb in ("create", "update", "delete"):
        rates = take_turns({f"{verb}, {name}": getattr(writer, verb) for name, writer in writers.items()}, ROUNDS)
        print_rates(rates, dict.fromkeys(list(rates)[1:], f"{verb}, floor"), "calls/s")
