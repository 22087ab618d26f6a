"""Wagtail with all its apps that have models, tracked by the setting alone. $DSN is its database."""

import os

from psycopg.conninfo import conninfo_to_dict

_address = conninfo_to_dict(os.environ["DSN"])
DATABASES = {
    "default": {"ENGINE": "django.db.backends.postgresql", "NAME": _address.pop("dbname"), "OPTIONS": _address}
}
_WITH_MODELS = ["contrib.forms", "contrib.redirects", "embeds", "users", "documents", "images", "search", "admin"]
_TRACKED = [*(f"wagtail.{name}" for name in _WITH_MODELS), "wagtail", "taggit", "news", "django.contrib.auth"]
_CONTRIB = ["contenttypes", "sessions", "messages", "staticfiles", "postgres"]
INSTALLED_APPS = [*_TRACKED, *(f"django.contrib.{name}" for name in _CONTRIB), "everwas.django"]
EVERWAS = {"track": _TRACKED, "ignored": ["*.updated_at"]}
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "everwas.django.ContextMiddleware",
]
_PROCESSORS = ["django.template.context_processors.request", "django.contrib.auth.context_processors.auth"]
_LOADERS = [
    ("django.template.loaders.locmem.Loader", {"news/news_page.html": "<title>{{ page.title }}</title>"}),
    "django.template.loaders.app_directories.Loader",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "OPTIONS": {"context_processors": _PROCESSORS, "loaders": _LOADERS},
    }
]
ALLOWED_HOSTS, STATIC_URL, ROOT_URLCONF, SECRET_KEY = ["*"], "/static/", "urls", "for tests"
WAGTAIL_SITE_NAME, WAGTAILADMIN_BASE_URL, WAGTAIL_ENABLE_UPDATE_CHECK = "Site", "http://localhost", False
