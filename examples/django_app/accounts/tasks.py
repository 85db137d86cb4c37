from django.contrib.auth.models import User
from django.tasks import task

from pbqueue import Retry


def deliver(address: str, text: str) -> None:
    """Put your mail provider here."""
    print(f"To {address}: {text}")


@task(retry=Retry(max_attempts=8, delay=60), key=lambda user_id: str(user_id))
def welcome(user_id: int) -> str:
    user = User.objects.get(pk=user_id)
    deliver(user.email, "Welcome!")
    return user.email
