"""A project that has only the EVERWAS setting, and no migration. $DSN is its database."""

import json
import os

from psycopg.conninfo import conninfo_to_dict

_address = conninfo_to_dict(os.environ["DSN"])
_options = _address | json.loads(os.environ["OPTIONS"])
DATABASES = {
    "default": {"ENGINE": "django.db.backends.postgresql", "NAME": _options.pop("dbname"), "OPTIONS": _options}
}
_CONTRIB = ["admin", "auth", "contenttypes", "sessions", "messages", "staticfiles"]
INSTALLED_APPS = [*(f"django.contrib.{name}" for name in _CONTRIB), "everwas.django", "shop"]
MIGRATION_MODULES = dict.fromkeys(_CONTRIB)
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "everwas.django.ContextMiddleware",
]
_PROCESSORS = ["django.template.context_processors.request"]
_PROCESSORS += [f"django.contrib.{name}.context_processors.{name}" for name in ("auth", "messages")]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {"context_processors": _PROCESSORS},
    }
]
EVERWAS = {
    "track": ["shop", "auth.User"],
    "masked": ["shop.Customer.pin"],
    "ignored": ["*.updated_at"],
    "excluded": ["auth.User.last_login"],
}
DEBUG, STATIC_URL, TIME_ZONE = True, "/static/", "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
ROOT_URLCONF = "shop.urls"
SECRET_KEY = "for tests"
