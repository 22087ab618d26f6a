"""The manual's comparison, run on all three packages. It takes a DSN, and prints the table's rows."""

import sys

import django
from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.db import DatabaseError, connection, connections, models
from django.utils import timezone
from psycopg.conninfo import conninfo_to_dict

import everwas

address = conninfo_to_dict(sys.argv[1])
settings.configure(
    DATABASES={
        "default": {"ENGINE": "django.db.backends.postgresql", "NAME": address.pop("dbname"), "OPTIONS": address},
        "lite": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"},
    },
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "pghistory", "pgtrigger", __package__],
)
django.setup()
for alias in connections:
    call_command("migrate", "auth", database=alias, verbosity=0)
call_command("migrate", verbosity=0)


def model(name, **fields):
    return type(name, (models.Model,), {"__module__": f"{__package__}.models", **fields})


class Package:
    """A parent and a child, whose history is kept in the way that the package's manual shows first."""

    def __init__(self):
        name, before = type(self).__name__, set(apps.all_models["peers"].values())
        self.parent = self.declare(f"{name}Parent", price=models.IntegerField(), note=models.TextField(null=True))
        self.child = self.declare(f"{name}Child", parent=models.ForeignKey(self.parent, models.CASCADE))
        self.models = [each for each in apps.all_models["peers"].values() if each not in before]

    def make_tables(self, alias):
        with connections[alias].schema_editor() as editor:
            for each in self.models:
                editor.create_model(each)

    def entries(self):
        return list(self.history(self.parent).order_by("pk").values("price", "note"))

    def recover(self, key):
        self.revert(key, -2)


class Everwas(Package):
    declare = staticmethod(model)

    def make_tables(self, alias):
        super().make_tables(alias)
        self.store = everwas.Store(connection)
        for each in self.models if alias == "default" else ():
            self.store.track_table(each._meta.db_table)

    def changes(self, key=None):
        return list(self.store.table_changes(self.parent._meta.db_table, key))

    def history(self, tracked):
        return self.changes()

    def entries(self):
        return [each.after or each.before for each in self.changes()]

    def as_of(self, tracked, moment, **conditions):
        with everwas.as_of(moment):
            return list(tracked.objects.filter(**conditions))

    def revert(self, key, no):
        self.store.revert_entity(self.changes(key)[no].version_id)

    def recover(self, key):
        self.store.undo(transaction_id=self.changes(key)[-1].transaction_id)


class PgHistory(Package):
    as_of = None

    def declare(self, name, **fields):
        import pghistory

        events = pghistory.InsertEvent(), pghistory.UpdateEvent(), pghistory.DeleteEvent()
        return pghistory.track(*events)(model(name, **fields))

    def make_tables(self, alias):
        super().make_tables(alias)
        call_command("pgtrigger", "install", database=alias, verbosity=0)

    def history(self, tracked):
        return tracked.pgh_event_model.objects.all()

    def revert(self, key, no):
        list(self.history(self.parent).filter(id=key).order_by("pk"))[no].revert()


class SimpleHistory(Package):
    def declare(self, name, **fields):
        from simple_history.models import HistoricalRecords

        return model(name, history=HistoricalRecords(use_base_model_db=True), **fields)

    def history(self, tracked):
        return tracked.history.all()

    def as_of(self, tracked, moment, **conditions):
        return list(tracked.history.as_of(moment).filter(**conditions))

    def revert(self, key, no):
        list(self.history(self.parent).filter(id=key).order_by("pk"))[no].instance.save()


def cases(package):
    package.make_tables("default")
    parents, children = package.parent.objects, package.child.objects
    parent = parents.create(price=1, note="kept")
    key, _, then = parent.pk, children.create(parent=parent), timezone.now()
    parents.update(price=2)
    connection.cursor().execute(f"UPDATE {package.parent._meta.db_table} SET price = 3")
    parent.price = 4
    parent.save()
    entries = package.entries()
    yield "Saves `update()` and raw SQL", [each["price"] for each in entries] == [1, 2, 3, 4]
    yield "Saves the values that a write did not change", "note" in entries[-1]
    yield "Needs no table or migration for each model", len(package.models) == 2
    yield (
        "Has a history that the ORM can filter and aggregate",
        isinstance(package.history(package.parent), models.QuerySet),
    )
    yield "Lists a model's records as of a time", package.as_of and package.as_of(package.parent, then, price=1)
    related = package.as_of and package.as_of(package.child, then, parent__price=1)
    yield "Filters them by a related record as of that time", related
    package.revert(key, 0)
    yield "Reverts a record", parents.get().price == 1
    parent.delete()
    package.recover(key)
    assert parents.count() == 1
    yield "Recovers a deleted record with its children in one call", children.count() == 1

    # As makemigrations would: the field leaves every model that has it.
    for each in package.models:
        connection.cursor().execute(f"ALTER TABLE {each._meta.db_table} DROP IF EXISTS note CASCADE")
    try:
        is_kept = package.entries()[0]["note"] == "kept"
    except DatabaseError:
        is_kept = False
    yield "Keeps the past of a removed field", is_kept

    package.make_tables("lite")
    parents.using("lite").create(price=1)
    history = package.history(package.parent)
    yield "Works on SQLite", isinstance(history, models.QuerySet) and history.using("lite").exists()


results = [dict(cases(package())) for package in (Everwas, PgHistory, SimpleHistory)]
for case in results[0]:
    print(f"| {case} | {' | '.join('yes' if each[case] else 'no' for each in results)} |")
