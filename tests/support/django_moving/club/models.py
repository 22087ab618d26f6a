"""The models of the project's first release, which has only the first migration, and those of today."""

import os

from django.db import models


class Team(models.Model):
    pass


if os.environ.get("RELEASE") == "first":

    class Person(models.Model):
        mail = models.TextField()
        fee = models.IntegerField()
        note = models.TextField(null=True)
        pin = models.TextField()
        teams = models.ManyToManyField(Team)

else:

    class Member(models.Model):
        email = models.TextField()
        fee = models.DecimalField(max_digits=6, decimal_places=2)
        code = models.TextField()
        token = models.TextField(default="")
        teams = models.ManyToManyField(Team)

    class Match(models.Model):
        pass
