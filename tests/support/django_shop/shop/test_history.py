"""Contexts, `changes`, the checks, and the admin's permissions. Django's own runner runs this."""

import asyncio
import re
import tempfile
from decimal import Decimal
from html import unescape
from types import SimpleNamespace
from uuid import uuid4

from asgiref.sync import async_to_sync
from django.contrib.auth.models import Group, Permission, User
from django.core import checks
from django.core.management import CommandError, call_command
from django.db import connection, transaction
from django.test import TestCase, TransactionTestCase, override_settings

import everwas
from everwas.django import ContextMiddleware, changes
from shop.models import Book, Customer, Order, Product, Tag


def lists_of(model):
    return {
        each.column_name: each.list
        for each in everwas.Store(connection).list_columns(model._meta.db_table)
        if each.list
    }


class Contexts(TransactionTestCase):
    def test_a_context_costs_no_round_trip(self):
        def round_trips():
            with tempfile.TemporaryFile("w+") as file:
                connection.connection.pgconn.trace(file.fileno())
                self.assertEqual(Tag.objects.filter(pk=Tag.objects.create(name="%s").pk).update(name="b"), 1)
                with transaction.atomic():
                    Tag.objects.create()
                connection.connection.pgconn.untrace()
                file.seek(0)
                return file.read().count("ReadyForQuery")

        connection.ensure_connection()
        with everwas.context(actor="o'hara 100%s \\"):
            counted = round_trips()
        self.assertEqual([each.context for each in changes(Tag)][-3:], [{"actor": "o'hara 100%s \\"}] * 3)
        self.assertEqual((counted, round_trips()), (5, 5))

    def test_decorators_and_async_with(self):
        @everwas.context(job="a")
        async def add(name):
            await asyncio.sleep(0)
            async with everwas.context(actor=name):
                return await Tag.objects.acreate(name=name)

        async def main():
            return await asyncio.gather(
                add("ann"), add("bo"), everwas.context(job="b")(lambda: Tag.objects.acreate())()
            )

        contexts = [list(changes(tag))[-1].context for tag in async_to_sync(main)()]
        self.assertEqual(contexts, [{"job": "a", "actor": "ann"}, {"job": "a", "actor": "bo"}, {"job": "b"}])

    def test_each_request_has_one_id_and_its_actor_is_text(self):
        class Phone:
            def __str__(self):
                return "+31"

        user = SimpleNamespace(is_authenticated=True, get_username=Phone)
        view = ContextMiddleware(lambda request: [Tag.objects.create(), Tag.objects.create()])
        tags = [tag for _ in range(2) for tag in view(SimpleNamespace(user=user, resolver_match=None))]
        a, b, c, d = (list(changes(tag))[-1].context for tag in tags)
        self.assertEqual((a == b, b == c, c == d, a["actor"]), (True, False, True, "+31"))


class Setting(TestCase):
    def test_changes_of_an_inherited_model(self):
        with everwas.context(job=(job := str(uuid4()))):
            Product.objects.create(name="no book", price=1)
            book = Book.objects.create(name="A", price=1, details={"a": 0.1})
        book.price, book.pages = Decimal("2.50"), 7
        book.save()
        book.save()
        price, pages = changes(book, operation="update")
        self.assertEqual((price.before["price"], price.after["price"], pages.after), (1, book.price, {"pages": 7}))
        self.assertEqual([each.after["price"] for each in changes(book, field="price", operation="update")], [2.5])
        added, _ = changes(Book, context_containing={"job": job})
        self.assertEqual((added.key, added.after["details"]), ({"id": book.pk}, {"a": 0.1}))
        key = book.pk
        book.delete()
        self.assertEqual(next(changes(Book, key=key, descending=True)).operation, "delete")
        with self.assertRaisesMessage(everwas.Invalid, "no primary key"):
            changes(book)

    def test_a_secret_stays_one_until_it_is_unmasked(self):
        self.assertEqual(lists_of(User), {"password": "masked", "last_login": "excluded"})
        for setting, left in [({}, {"last_login": "excluded"}), ({"unmasked": ["*.last_login"]}, {})]:
            with override_settings(EVERWAS={"track": ["auth.User"], **setting}):
                call_command("migrate", verbosity=0)
            self.assertEqual(lists_of(User), {"password": "masked", **left})

    def test_names_that_match_nothing(self):
        for setting in [
            {"track": ["shopp"]},
            {"track": "shop"},
            {"tracked": ["shop"]},
            {"track": ["shop"], "masked": ["shop.Customer.pinn"]},
            {"track": ["shop"], "masked": ["auth.User.password"]},
            {"track": ["shop"], "ignored": ["*.id"]},
        ]:
            with self.subTest(setting), override_settings(EVERWAS=setting):
                self.assertEqual([each.id for each in checks.run_checks()], ["everwas.E001"])
                with self.assertRaises(CommandError):
                    call_command("migrate", verbosity=0)

    def test_the_admin_of_an_untracked_model_says_so(self):
        self.client.force_login(User.objects.create_superuser("root"))
        group = Group.objects.create(name="Staff")
        self.assertContains(self.client.get(f"/admin/auth/group/{group.pk}/history/"), "Add this model to the EVERWAS")

    def test_the_check_of_a_database(self):
        self.assertEqual(checks.run_checks(databases=["default"]), [])
        connection.cursor().execute("ALTER TABLE shop_tag DISABLE TRIGGER USER")
        with override_settings(EVERWAS={"track": ["auth.Group"]}):
            found = {each.id for each in checks.run_checks(databases=["default"])}
        self.assertEqual(found, {"everwas.triggers_off", "everwas.W002"})


class Admin(TransactionTestCase):
    def setUp(self):
        self.root = User.objects.create_superuser("root")
        self.tea = Product.objects.create(name="Tea", price=1)
        self.ann = Customer.objects.create(name="Ann")

    def sign_in(self, *codenames):
        user = User.objects.create_user(str(uuid4()), is_staff=True)
        user.user_permissions.set(Permission.objects.filter(codename__in=codenames))
        self.client.force_login(user)

    def job(self, work):
        with everwas.context(request=(request := str(uuid4()))), transaction.atomic():
            work()
        return f"/admin/shop/customer/history/request/?request={request}"

    def confirm(self, url):
        [fingerprint] = re.findall('name="fingerprint" value="(.*?)"', self.client.get(url).text)
        self.assertEqual(self.client.post(url, {"fingerprint": fingerprint}).status_code, 302)

    def links(self, url, text):
        return [unescape(link) for link in re.findall(f'href="([^"]*)">{text}', self.client.get(url).text)]

    def test_recovering_needs_the_right_to_add_each_record(self):
        Order.objects.create(customer=self.ann, product=self.tea)
        url = self.job(self.ann.delete)
        for rights in [[], ["add_customer"], ["add_customer", "view_order"], ["add_customer", "change_order"]]:
            self.sign_in("view_customer", *rights)
            self.assertEqual("order" in self.client.get(url).text.partition('id="changes"')[2], len(rights) == 2)
            self.assertEqual(self.client.post(url).status_code, 403)
        self.sign_in("view_customer", "add_customer", "view_order", "add_order")
        self.confirm(url)
        self.assertEqual(Order.objects.get().customer.pin, "0000")

    def test_the_admins_queryset_and_read_only_fields_hold(self):
        self.sign_in("change_customer", "add_customer")
        south = Customer.objects.create(name="Southerner", region="south")
        moved = self.job(lambda: Customer.objects.filter(pk=south.pk).update(region="north"))
        self.assertEqual(self.client.post(moved).status_code, 403)
        _, earlier, *_ = self.links(f"/admin/shop/customer/{south.pk}/history/", "As it was")
        self.assertEqual(self.client.post(earlier).status_code, 403)
        away = self.job(lambda: Customer.objects.filter(pk=south.pk).update(region="south"))
        for url in (away, earlier, f"/admin/shop/customer/{south.pk}/history/", self.job(south.delete)):
            self.assertEqual(self.client.get(url).status_code, 404)
        self.assertNotContains(self.client.get("/admin/shop/customer/history/deleted/"), "Southerner")
        self.assertEqual(self.client.get("/admin/shop/product/history/deleted/").status_code, 403)

    def test_a_user_comes_back_with_an_unusable_password(self):
        self.client.force_login(self.root)
        User.objects.create_user("gone", password="secret").delete()
        self.confirm(self.links("/admin/auth/user/history/deleted/", "Recover")[0])
        self.assertFalse(User.objects.get(username="gone").has_usable_password())

    def test_reverting_an_inherited_model_and_undoing_its_links(self):
        self.client.force_login(self.root)
        book = Book.objects.create(name="A", price=1)
        Book.objects.update(pages=2)
        self.job(lambda: Book.objects.update(price=3, pages=3))
        linked = self.job(lambda: book.tags.create(name="new"))
        self.confirm(self.links(f"/admin/shop/book/{book.pk}/history/", "As it was")[1])
        self.assertEqual(Book.objects.values_list("price", "pages").get(), (1, 2))
        self.assertContains(self.client.get(linked), "Tags:")
        self.confirm(linked)
        self.assertEqual((book.tags.count(), Tag.objects.count()), (0, 0))

    def test_a_record_from_before_tracking_is_shown_and_reverted(self):
        self.client.force_login(self.root)
        everwas.Store(connection).untrack_table("shop_customer")
        old = Customer.objects.create(pk=10**6, name="Older than tracking")
        call_command("migrate", verbosity=0)
        Customer.objects.update(name="Renamed", pin="1234")
        _, found = self.links(f"/admin/shop/customer/{old.pk}/history/", "As it was")
        self.assertContains(self.client.get(found), "<td>Older than tracking</td>")
        self.confirm(found)
        self.assertEqual(Customer.objects.values_list("name", "pin").get(pk=old.pk), (old.name, "1234"))

    def test_a_long_history_has_pages_and_bad_addresses_are_not_found(self):
        self.client.force_login(self.root)
        cake = Product.objects.create(pk=10**6, name="Cake", price=0)
        for price in range(1, 30):
            Product.objects.filter(pk=cake.pk).update(price=price)
        [older] = self.links(url := f"/admin/shop/product/{cake.pk}/history/", "Older")
        self.assertEqual([len(self.links(url + query, "As it was")) for query in ("", older)], [25, 5])
        bad = ["x/history/", f"{cake.pk}/history/{uuid4()}/", "history/request/", "history/request/?request=%00"]
        for path in [*bad, "history/deleted/?after=x"]:
            self.assertEqual(self.client.get(f"/admin/shop/product/{path}").status_code, 404, path)
