"""For development. A deployed site needs DEBUG off, and a secret key from its environment."""

import os
import secrets
from pathlib import Path

DEBUG = True
SECRET_KEY = os.environ.get("DJANGO_SECRET_KEY") or secrets.token_urlsafe()
ROOT_URLCONF = "accounts.views"
MIDDLEWARE = ["django.middleware.csrf.CsrfViewMiddleware"]
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": Path(__file__).parent / "db.sqlite3",
    }
}
INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "pbqueue.contrib.django",
    "accounts",
]

TASKS = {
    "default": {
        "BACKEND": "pbqueue.contrib.django.Backend",
        "OPTIONS": {"concurrency": 4, "on_commit": True},
    }
}
