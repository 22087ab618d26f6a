"""What an engineer would use instead: a table with the same rules and indexes, and a history kept by triggers."""

import orjson
from psycopg.conninfo import conninfo_to_dict

from tests.support.cluster import connect

_TABLES = """
CREATE TABLE instruments (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, serial varchar(20) NOT NULL UNIQUE,
    price numeric NOT NULL CHECK (price >= 0), due date NOT NULL);
CREATE INDEX ON instruments (due, id);
CREATE TABLE audit (
    seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, id bigint, at timestamptz, who text, why text, new jsonb);
CREATE INDEX ON audit (id);
CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO audit (id, at, who, why, new)
    VALUES (NEW.id, now(), current_user, current_setting('app.why', true), to_jsonb(NEW));
    RETURN NULL;
END $$;
CREATE TRIGGER audit AFTER INSERT OR UPDATE ON instruments FOR EACH ROW EXECUTE FUNCTION audit();
"""


class PlainTable:
    def __init__(self, cluster):
        self.connection = connect(cluster.database())
        self.connection.execute(_TABLES)

    @staticmethod
    def render(contents):
        return orjson.dumps(contents).decode()

    def save(self, text):
        self.connection.execute(
            "INSERT INTO instruments (serial, price, due) "
            "SELECT serial, price, due FROM jsonb_populate_recordset(NULL::instruments, %s)",
            [text],
        )


class PgHistory:
    """A tracked Django model, saved with bulk_create."""

    def __init__(self, cluster):
        import django
        from django.conf import settings

        self.dsn = cluster.database()
        address = conninfo_to_dict(self.dsn)
        database = {"ENGINE": "django.db.backends.postgresql", "NAME": address.pop("dbname"), "OPTIONS": address}
        apps = ["pghistory", "pgtrigger", "tests.benchmarks.register"]
        settings.configure(DATABASES={"default": database}, INSTALLED_APPS=apps, PGTRIGGER_INSTALL_ON_MIGRATE=True)
        django.setup()
        from django.core.management import call_command

        from tests.benchmarks.register.models import Instrument

        call_command("migrate", run_syncdb=True, verbosity=0)
        self.model = Instrument

    def render(self, contents):
        return [self.model(**content) for content in contents]

    def save(self, instruments):
        self.model.objects.bulk_create(instruments)
