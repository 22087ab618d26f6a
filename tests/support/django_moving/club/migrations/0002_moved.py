"""Adds a model, fills a new secret, and then renames its model, which has a many-to-many field, and its fields."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = (("club", "0001_first"),)
    operations = (
        migrations.CreateModel(
            "Match", [("id", models.AutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID"))]
        ),
        migrations.AddField("Person", "ticket", models.TextField(default="")),
        migrations.RunSQL("UPDATE club_person SET ticket = 'secret token'", migrations.RunSQL.noop),
        migrations.RenameModel("Person", "Member"),
        migrations.RenameField("Member", "mail", "email"),
        migrations.RenameField("Member", "pin", "code"),
        migrations.AlterField("Member", "fee", models.DecimalField(max_digits=6, decimal_places=2)),
        migrations.RemoveField("Member", "note"),
        migrations.RenameField("Member", "ticket", "token"),
    )
