"""Stops tracking for a while."""

from django.db import migrations

from everwas.django import UntrackTable


class Migration(migrations.Migration):
    dependencies = (("policies", "0005_dropped"),)
    operations = (UntrackTable("Policy"),)
