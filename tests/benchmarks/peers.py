"""What `submit` is compared with. None of these validates anything, and only the floor indexes references."""

import os
import subprocess
import tarfile
import tempfile
from pathlib import Path
from uuid import UUID

import orjson
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from tests.benchmarks import workload
from tests.support.cluster import connect


class Floor:
    """COPY of rows that were rendered beforehand, into the tables of floor.sql."""

    def __init__(self, cluster):
        self.connection = connect(cluster.database())
        self.connection.execute((Path(__file__).parent / "floor.sql").read_bytes())
        self.save(self.render(workload.SET_UP))

    @staticmethod
    def render(versions):
        known = {made["versionId"]: made for made in workload.SET_UP + versions}
        tables = {"entities": [], "versions": [], "current_observations": [], "version_references": []}
        for made in versions:
            entity, version, _, category, schema, content = made.values()
            type_id = schema and known[schema]["entityId"]
            tables["entities"].append([entity, category, type_id, content.get("resourceName"), version, None])
            text = orjson.dumps(content).decode()
            tables["versions"].append([version, entity, "1", None, schema, category, "2026-01-01 00:00Z", text])
            if category == "observation":
                start, end = content["startAt"], content["endAt"]
                seen_type = known[known[content["contentVersionId"]]["schemaVersionId"]]["entityId"]
                period = f"[{start},{end}{']' if start == end else ')'}"
                tables["current_observations"].append([entity, version, seen_type, period])
                for name in ("observerVersionId", "contentVersionId"):
                    target = known[content[name]]
                    tables["version_references"].append(
                        [version, f"/content/{name}", content[name], target["entityId"]]
                    )
        return {
            table: "".join("\t".join(cell or "\\N" for cell in row) + "\n" for row in rows).encode()
            for table, rows in tables.items()
        }

    def save(self, rendered):
        with self.connection.transaction():
            for table, rows in rendered.items():
                with self.connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                    copy.write(rows)


class MessageDb:
    """Installed by its own script. Each entity is a stream, written with write_message and an expected version."""

    def __init__(self, cluster):
        address = conninfo_to_dict(cluster.dsn)
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(
                ["npm", "pack", "--silent", "@eventide/message-db@1.3.1"],
                cwd=folder,
                check=True,
                stdout=subprocess.DEVNULL,
            )
            with tarfile.open(next(Path(folder).glob("*.tgz"))) as archive:
                archive.extractall(folder, filter="data")
            environment = {"PGHOST": address["host"], "PGPORT": address["port"], "PGUSER": address["user"]}
            environment["PATH"] = f"{cluster.programs}:{os.environ['PATH']}"
            subprocess.run(
                ["bash", f"{folder}/package/database/install.sh"],
                env=environment,
                check=True,
                stdout=subprocess.DEVNULL,
            )
        self.connection = connect(make_conninfo(cluster.dsn, dbname="message_store", user="message_store"))

    @staticmethod
    def render(versions):
        return [
            (v["versionId"], f"{v['category']}-{v['entityId']}", v["category"], orjson.dumps(v["content"]).decode())
            for v in versions
        ]

    def save_one(self, message):
        self.connection.execute("SELECT write_message(%s, %s, %s, %s, NULL, -1)", message)

    def save(self, text):
        """A transaction of many messages. One statement is its quickest way."""
        self.connection.execute(
            "SELECT write_message(m ->> 0, m ->> 1, m ->> 2, (m ->> 3)::jsonb, NULL, -1) "
            "FROM jsonb_array_elements(%s) m",
            [text],
        )


class EventSourcing:
    """Its PostgreSQL application recorder, with each version as an aggregate's first event."""

    def __init__(self, cluster):
        from eventsourcing.postgres import PostgresApplicationRecorder, PostgresDatastore

        address = conninfo_to_dict(cluster.database())
        self.datastore = PostgresDatastore(address["dbname"], address["host"], address["port"], address["user"], "")
        self.recorder = PostgresApplicationRecorder(self.datastore)
        self.recorder.create_table()

    @staticmethod
    def render(versions):
        from eventsourcing.persistence import StoredEvent

        return [StoredEvent(UUID(v["entityId"]), 1, v["category"], orjson.dumps(v["content"])) for v in versions]

    def save(self, events):
        self.recorder.insert_events(events)
