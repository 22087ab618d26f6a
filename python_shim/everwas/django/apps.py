"""The entry in INSTALLED_APPS, which loads this package in every process of a project."""

from django.apps import AppConfig


class EverwasConfig(AppConfig):  # type: ignore[misc]
    name = "everwas.django"
    label = "everwas"
