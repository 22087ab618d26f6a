import pghistory
from django.db import models


@pghistory.track()
class Instrument(models.Model):
    id = models.BigAutoField(primary_key=True)
    serial = models.CharField(max_length=20, unique=True)
    price = models.DecimalField(max_digits=12, decimal_places=2)
    due = models.DateField(db_index=True)

    class Meta:
        constraints = (models.CheckConstraint(condition=models.Q(price__gte=0), name="price"),)
