"""Renames a column, an excluded column and the table."""

from django.db import migrations

from everwas.django import TrackTable


class Migration(migrations.Migration):
    dependencies = (("policies", "0002_added"),)
    operations = (
        migrations.AlterModelTable("Policy", "covers"),
        migrations.RenameField("Policy", "holder", "name"),
        migrations.RenameField("Policy", "pin", "code"),
        TrackTable("Policy", renamed={"holder": "name", "pin": "code"}),
    )
