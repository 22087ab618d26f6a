"""The model as the last migration leaves it."""

from django.conf import settings
from django.db import models


class Policy(models.Model):
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, null=True)
    name = models.TextField()
    premium = models.DecimalField(max_digits=8, decimal_places=2, default=0)
    region = models.TextField(default="EU")
    code = models.TextField(default="")

    class Meta:
        db_table = "covers"
