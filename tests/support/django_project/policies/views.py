"""Views that know nothing of Everwas."""

from django.contrib.auth import login
from django.contrib.auth.models import User
from django.http import HttpResponse
from django.urls import path

from policies.models import Policy


def add(request, name):
    if "as" in request.GET:
        login(request, User.objects.get(username=request.GET["as"]))
    policy = Policy.objects.create(name=name)
    if name == "failing":
        raise ValueError(name)
    return HttpResponse(policy.pk)


async def add_later(request, name):
    return HttpResponse((await Policy.objects.acreate(name=name)).pk)


urlpatterns = [path("add/<name>", add, name="add"), path("later/<name>", add_later, name="later")]
