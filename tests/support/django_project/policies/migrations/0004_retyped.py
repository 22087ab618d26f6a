"""Retypes a column, without a word to the store."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = (("policies", "0003_renamed"),)
    operations = (
        migrations.AlterField("Policy", "premium", models.DecimalField(max_digits=8, decimal_places=2, default=0)),
    )
