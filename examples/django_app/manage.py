"""A Django 6 project whose `django.tasks` run on pbqueue.

pip install django
pbqueue serve                      # or set POCKETBASE_URL and a login
python manage.py migrate           # these in the same folder
python manage.py runserver
python manage.py pbqueue_worker
python manage.py test              # needs no server of yours
"""

import os

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "settings")
    execute_from_command_line()
