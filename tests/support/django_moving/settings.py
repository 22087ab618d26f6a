"""A project whose migrations have no operation of ours. $DSN is its database."""

import json
import os

from psycopg.conninfo import conninfo_to_dict

_options = conninfo_to_dict(os.environ["DSN"]) | json.loads(os.environ["OPTIONS"])
DATABASES = {
    "default": {"ENGINE": "django.db.backends.postgresql", "NAME": _options.pop("dbname"), "OPTIONS": _options}
}
INSTALLED_APPS = ["everwas.django", "club"]
EVERWAS = {"track": ["club"], "masked": ["club.Member.code", "club.Member.token"]}
if os.environ.get("RELEASE") == "first":
    EVERWAS["masked"] = ["club.Person.pin"]
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
