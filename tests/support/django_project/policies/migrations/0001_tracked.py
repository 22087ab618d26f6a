"""Installs the store, makes a table and tracks it, all in one transaction."""

from django.db import migrations, models

from everwas.django import InstallStore, TrackTable


class Migration(migrations.Migration):
    dependencies = (("auth", "0012_alter_user_first_name_max_length"),)
    operations = (
        InstallStore(),
        migrations.CreateModel(
            "Policy",
            [
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("owner", models.ForeignKey("auth.User", models.CASCADE, null=True)),
                ("holder", models.TextField()),
                ("premium", models.IntegerField(default=0)),
                ("note", models.TextField(null=True)),
                ("pin", models.TextField(default="")),
            ],
        ),
        TrackTable("Policy", "policies", excluded=["pin"]),
        TrackTable("auth.User", excluded=["password"]),
        TrackTable("auth.User.groups"),
    )
