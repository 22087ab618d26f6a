import pghistory
from django.db import models


def events():
    """New ones for each model, because an event remembers its fields."""
    return pghistory.InsertEvent(), pghistory.UpdateEvent(), pghistory.DeleteEvent()


@pghistory.track(*events())
class Instrument(models.Model):
    id = models.BigAutoField(primary_key=True)
    serial = models.CharField(max_length=20, unique=True)
    price = models.DecimalField(max_digits=12, decimal_places=2)
    due = models.DateField(db_index=True)

    class Meta:
        constraints = (models.CheckConstraint(condition=models.Q(price__gte=0), name="price"),)


@pghistory.track(*events())
class Contract(models.Model):
    id = models.BigAutoField(primary_key=True)
    reference = models.UUIDField()
    customer = models.BigIntegerField(db_index=True)
    name = models.CharField(max_length=80)
    email = models.CharField(max_length=80)
    street = models.CharField(max_length=80)
    status = models.CharField(max_length=12)
    price = models.DecimalField(max_digits=12, decimal_places=2)
    seats = models.IntegerField()
    share = models.FloatField()
    is_paid = models.BooleanField()
    due = models.DateField()
    created = models.DateTimeField()
    renewed = models.DateTimeField(null=True)
    options = models.JSONField()
    notes = models.TextField()
