"""Run by Django's own runner, in the fresh database that it makes."""

import asyncio
from contextlib import suppress
from decimal import Decimal
from uuid import UUID

from asgiref.sync import sync_to_async
from django.contrib.auth.models import Group, User
from django.core.management import call_command
from django.db import IntegrityError, connection, transaction
from django.db.models import F
from django.test import AsyncClient, TestCase, TransactionTestCase

import everwas
from policies.models import Policy

store = everwas.Store(connection)


def history(key, table="covers"):
    return store.history(store.row_entity(table, int(key)))


def context_of(reply):
    """Without the request's id, which is another each time."""
    context = history(reply.content)[0].context
    UUID(context.pop("request"))
    return context


def past(key, field, table="covers"):
    versions = store.list_versions(store.row_entity(table, key))
    return [version.content.get(field) for version in versions]


def is_archived(key, table="covers"):
    return history(key, table)[-1].changes[0].keys() == {"path", "before"}


class Cases:
    def tearDown(self):
        self.assertEqual(store.verify(), [])

    def test_the_orms_writes(self):
        ann = User.objects.create_user("ann", password="secret")
        first, second = Policy.objects.bulk_create([Policy(owner=ann, name=name, premium=10) for name in "AB"])
        Policy.objects.update(premium=F("premium") + 1)
        with transaction.atomic():
            locked = Policy.objects.select_for_update().get(name="A")
            locked.premium = Decimal("12.50")
            locked.save()
        second.premium = 13
        Policy.objects.bulk_update([second], ["premium"])
        Policy.objects.bulk_create(
            [Policy(pk=second.pk, premium=14)], update_conflicts=True, update_fields=["premium"], unique_fields=["id"]
        )
        self.assertEqual([past(each.pk, "premium") for each in (first, second)], [[10, 11, 12.5], [10, 11, 13, 14]])

        ann.groups.add(Group.objects.create(name="staff"))
        rows = [(ann.pk, "auth_user"), (first.pk, "covers"), (User.groups.through.objects.get().pk, "auth_user_groups")]
        self.assertEqual([is_archived(*row) for row in rows], [False] * 3)
        with everwas.context(actor="root"):
            ann.delete()
        self.assertEqual(
            [(is_archived(*row), history(*row)[-1].context) for row in rows], [(True, {"actor": "root"})] * 3
        )

    def test_no_password_is_kept(self):
        ann = User.objects.create_user("ann", password="secret")
        ann.set_password("another")
        ann.save()
        self.assertEqual(
            (past(ann.pk, "username", "auth_user"), past(ann.pk, "password", "auth_user")), (["ann"], [None])
        )

    def test_the_history_names_the_signed_in_user(self):
        def added(path):
            return context_of(self.client.post(path))

        User.objects.create_user("bo")
        self.assertEqual(added("/add/A"), {"view": "add"})
        self.client.force_login(User.objects.create_user("ann"))
        self.assertEqual(added("/add/B"), {"actor": "ann", "view": "add"})
        self.assertEqual(added("/later/C"), {"actor": "ann", "view": "later"})
        self.assertEqual(added("/add/D?as=bo"), {"actor": "bo", "view": "add"})
        with self.assertRaises(ValueError), self.assertLogs("django.request"):
            added("/add/failing")
        self.assertIsNone(history(Policy.objects.create(name="E").pk)[0].context)

    async def test_requests_at_once_keep_their_own_users(self):
        clients = {name: AsyncClient() for name in ("ann", "bo", "cy")}
        for name, client in clients.items():
            await client.aforce_login(await User.objects.acreate(username=name))
        for view in ("add", "later"):
            replies = await asyncio.gather(*(client.post(f"/{view}/A") for client in clients.values()))
            contexts = [await sync_to_async(context_of)(reply) for reply in replies]
            self.assertEqual(contexts, [{"actor": name, "view": view} for name in clients])

    def test_a_context_ends_with_its_block(self):
        with transaction.atomic():
            with everwas.context(actor="ann"):
                policy = Policy.objects.create(name="A")
                with suppress(IntegrityError), transaction.atomic(), everwas.context(why="clash"):
                    Policy.objects.create(pk=policy.pk)
                savepoint = transaction.savepoint()
            Policy.objects.update(name="undone")
            transaction.savepoint_rollback(savepoint)
            Policy.objects.update(name="B")
        self.assertEqual([entry.context for entry in history(policy.pk)], [{"actor": "ann"}, None])

    def test_a_context_is_not_among_djangos_queries(self):
        with everwas.context(actor="ann"), self.assertNumQueries(2):
            Policy.objects.create(name="100%s")
            self.assertEqual([policy.name for policy in Policy.objects.iterator()], ["100%s"])


class InATransaction(Cases, TestCase):
    pass


class InAutocommit(Cases, TransactionTestCase):
    def test_a_deferred_constraint_fails_as_it_would_without_a_context(self):
        with everwas.context(actor="ann"), self.assertRaises(IntegrityError):
            Policy.objects.create(owner_id=-1)
        self.assertIsNone(history(Policy.objects.create().pk)[0].context)

    def test_a_flush_archives(self):
        policy = Policy.objects.create(name="A")
        call_command("flush", interactive=False, verbosity=0)
        self.assertEqual((is_archived(policy.pk), store.table_as_of("covers", "infinity")), (True, []))
        # A flush also resets the sequences, and the keys of the other tests must stay new.
        for table in ("covers", "auth_user", "auth_user_groups"):
            connection.cursor().execute("SELECT setval(pg_get_serial_sequence(%s, 'id'), 1000)", [table])
