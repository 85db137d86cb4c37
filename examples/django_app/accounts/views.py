from django import forms
from django.contrib.auth.models import User
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.middleware.csrf import get_token
from django.urls import path
from django.utils.html import format_html

from accounts.tasks import welcome

PAGE = """<form method="post"><input type="hidden" name="csrfmiddlewaretoken" value="{}">
{}<button>Sign up</button></form>"""


class SignUp(forms.Form):
    address = forms.EmailField(max_length=150)


@transaction.atomic
def sign_up(request: HttpRequest) -> HttpResponse:
    form = SignUp(request.POST or None)
    if not form.is_valid():
        return HttpResponse(format_html(PAGE, get_token(request), form))
    address = form.cleaned_data["address"]
    user, is_new = User.objects.get_or_create(username=address, email=address)
    if is_new:
        welcome.enqueue(user.pk)  # stored once the user is committed, so the worker finds it
    return HttpResponse("Thank you. Look for our mail.", status=202)


urlpatterns = [path("", sign_up)]
