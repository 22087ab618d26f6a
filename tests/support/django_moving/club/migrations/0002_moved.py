"""Adds a model, renames one that has a many-to-many field, changes its fields, and fills a new secret."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = (("club", "0001_first"),)
    operations = (
        migrations.CreateModel(
            "Match", [("id", models.AutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID"))]
        ),
        migrations.RenameModel("Person", "Member"),
        migrations.RenameField("Member", "mail", "email"),
        migrations.RenameField("Member", "pin", "code"),
        migrations.AlterField("Member", "fee", models.DecimalField(max_digits=6, decimal_places=2)),
        migrations.RemoveField("Member", "note"),
        migrations.AddField("Member", "token", models.TextField(default="")),
        migrations.RunSQL("UPDATE club_member SET token = 'secret token'", migrations.RunSQL.noop),
    )
