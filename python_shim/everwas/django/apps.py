"""The entry in INSTALLED_APPS, which loads this package in every process of a project."""

from django.apps import AppConfig
from django.core import checks
from django.db.models.signals import post_migrate, pre_migrate

from everwas.django import checking, tracking


class EverwasConfig(AppConfig):  # type: ignore[misc]
    name = "everwas.django"
    label = "everwas"

    def ready(self) -> None:
        checks.register(checking.check_setting, checks.Tags.models)
        checks.register(checking.check_health, checks.Tags.database)
        pre_migrate.connect(tracking.before_migrating, sender=self)
        post_migrate.connect(tracking.after_migrating, sender=self)
