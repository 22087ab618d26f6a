from django.db import migrations, models


def key():
    return "id", models.AutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")


class Migration(migrations.Migration):
    operations = (
        migrations.CreateModel("Team", [key()]),
        migrations.CreateModel(
            "Person",
            [
                key(),
                ("mail", models.TextField()),
                ("fee", models.IntegerField()),
                ("note", models.TextField(null=True)),
                ("pin", models.TextField()),
                ("teams", models.ManyToManyField("club.Team")),
            ],
        ),
    )
