from django.db import migrations, models

PAGE = models.OneToOneField(
    "wagtailcore.Page", models.CASCADE, auto_created=True, parent_link=True, primary_key=True, serialize=False
)


class Migration(migrations.Migration):
    dependencies = (("wagtailcore", "0094_alter_page_locale"),)
    operations = (migrations.CreateModel("NewsPage", [("page_ptr", PAGE)], bases=("wagtailcore.page",)),)
