"""`everwas.as_of` in Django. Its own runner runs this."""

import asyncio
import random
from decimal import Decimal

from asgiref.sync import sync_to_async
from django.db import connection, transaction
from django.db.models import Count, Exists, F, OuterRef, Subquery, Sum
from django.test import TestCase, TransactionTestCase

import everwas
from shop.models import Book, Customer, Order, Product, Tag


def now():
    with connection.cursor() as cursor:
        return cursor.execute("SELECT clock_timestamp()").fetchone()[0]


def change(chance, times):
    def some(model):
        return model.objects.filter(pk__in=[row.pk for row in model.objects.order_by("pk") if chance.random() < 0.4])

    def number():
        return chance.randrange(1, 50)

    for _ in range(2):
        Product.objects.create(name=f"p{number()}%", price=Decimal(number()) / 4, details={"size": number()})
        Book.objects.create(name=f"b{number()}", price=number(), pages=number())
        Customer.objects.create(name=f"c{number()}")
        Tag.objects.create(name=f"t{number()}")
    steps = [
        lambda: [Order.objects.create(customer=c, product=p) for c in some(Customer)[:2] for p in some(Product)[:2]],
        lambda: [product.tags.set(some(Tag)) for product in some(Product)],
        lambda: some(Product).update(price=F("price") + number()),
        lambda: some(Book).update(pages=number(), name=f"b{number()}"),
        lambda: some(Order).update(amount=number()),
        lambda: some(chance.choice([Book, Customer, Order, Tag])).delete(),
    ]
    for step in [*steps[:2], *chance.choices(steps, k=times), steps[0]]:
        step()


def answers():
    products, orders = Product.objects.order_by("pk"), Order.objects.order_by("pk")
    own = Order.objects.filter(product=OuterRef("pk"))
    return [
        [str(order) for order in orders[:2]],
        [(o.customer.name, o.product.price, o.product.updated_at) for o in orders.select_related()],
        [(p.name, p.details, p.sold) for p in products.annotate(sold=Sum("order__amount"))],
        list(products.values("id", "name").annotate(Count("tags"))),
        list(
            products.filter(Exists(own)).annotate(most=Subquery(own.order_by("-amount").values("amount")[:1])).values()
        ),
        [(p.name, sorted(tag.name for tag in p.tags.all())) for p in products.prefetch_related("tags")],
        [(book.name, book.pages) for book in Book.objects.order_by("pk").iterator()],
        [book.name for book in Book.objects.order_by("pk").only("pages")[:1]],
        orders.aggregate(total=Sum(F("amount") * F("product__price"))),
        products.filter(name__endswith="%", details__size__gt=9).count(),
        sorted(Customer.objects.values_list("name").union(Tag.objects.values_list("name"))),
        [each.price for each in Product.objects.raw("SELECT * FROM shop_product WHERE cost > %s ORDER BY id", [2])],
    ]


class Cases:
    def test_the_same_queries_give_the_same_results(self):
        chance, earlier = random.Random(type(self).__name__), []
        for _ in range(3):
            change(chance, 8)
            earlier.append((now(), answers()))
        for moment, expected in earlier[:-1]:
            self.assertNotEqual(expected, earlier[-1][1])
            with everwas.as_of(moment):
                self.assertEqual(answers(), expected)
        self.assertEqual(answers(), earlier[-1][1])

    async def test_a_block_stays_with_its_task(self):
        async def names():
            return [customer.name async for customer in Customer.objects.all()]

        await Customer.objects.acreate(name="Ann")
        then = everwas.as_of(await sync_to_async(now)())
        await Customer.objects.aupdate(name="Bo")
        self.assertEqual(await asyncio.gather(then(names)(), names(), then(names)()), [["Ann"], ["Bo"], ["Ann"]])
        async with then:
            self.assertEqual(await names(), ["Ann"])

    def test_writes_and_locks_are_refused_and_secrets_are_null(self):
        ann = Customer.objects.create(name="Ann")
        with everwas.as_of(now()):
            for write in [ann.save, ann.delete, Customer.objects.select_for_update().first, Tag.objects.create]:
                with self.assertRaisesMessage(everwas.Invalid, "only read the past"), transaction.atomic():
                    write()
            with self.assertNumQueries(1):
                self.assertIsNone(Customer.objects.get().pin)


class InATransaction(Cases, TestCase):
    pass


class InAutocommit(Cases, TransactionTestCase):
    pass
