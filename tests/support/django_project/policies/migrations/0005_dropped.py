"""Drops a column, and excludes another."""

from django.db import migrations

from everwas.django import TrackTable


class Migration(migrations.Migration):
    dependencies = (("policies", "0004_retyped"),)
    operations = (
        migrations.RemoveField("Policy", "note"),
        TrackTable("Policy", excluded=["code", "owner_id"]),
    )
