"""Adds a column, and saves the value that it gave each row."""

from django.db import migrations, models

from everwas.django import TrackTable


class Migration(migrations.Migration):
    dependencies = (("policies", "0001_tracked"),)
    operations = (
        migrations.AddField("Policy", "region", models.TextField(default="EU")),
        TrackTable("Policy"),
    )
