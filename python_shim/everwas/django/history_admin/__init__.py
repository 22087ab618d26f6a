"""A record's history in Django's admin, and taking changes back from there."""

from everwas.django.history_admin.views import HistoryAdmin

__all__ = ["HistoryAdmin"]
