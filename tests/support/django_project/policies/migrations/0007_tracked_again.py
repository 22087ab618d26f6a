"""Joins the type again."""

from django.db import migrations

from everwas.django import TrackTable


class Migration(migrations.Migration):
    dependencies = (("policies", "0006_untracked"),)
    operations = (TrackTable("Policy", "policies", excluded=["code"]),)
