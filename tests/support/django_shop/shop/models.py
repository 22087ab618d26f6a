from django.db import models


class Tag(models.Model):
    name = models.TextField()

    def __str__(self):
        return self.name


class Product(models.Model):
    name = models.CharField(max_length=100)
    price = models.DecimalField("price in euros", max_digits=8, decimal_places=2, db_column="cost")
    details = models.JSONField(default=dict, blank=True)
    tags = models.ManyToManyField(Tag, blank=True)
    updated_at = models.DateTimeField(auto_now=True)

    def __str__(self):
        return self.name


class Book(Product):
    pages = models.IntegerField(default=1)


class Customer(models.Model):
    name = models.CharField(max_length=100)
    region = models.CharField(max_length=10, default="north")
    pin = models.CharField(max_length=4, default="0000")

    def __str__(self):
        return self.name


class Order(models.Model):
    customer = models.ForeignKey(Customer, models.CASCADE, related_name="orders")
    product = models.ForeignKey(Product, models.CASCADE)
    amount = models.IntegerField(default=1)

    def __str__(self):
        return f"{self.amount} of {self.product} for {self.customer}"
