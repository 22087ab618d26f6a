"""The context of a request."""

from collections.abc import Callable
from functools import partial
from typing import Any
from uuid import uuid4

from asgiref.sync import iscoroutinefunction, markcoroutinefunction, sync_to_async
from django.core.exceptions import ImproperlyConfigured

from everwas.client.context import with_layer


class ContextMiddleware:
    """Records the signed-in user, the view and an id of the request with everything that a request writes."""

    sync_capable = async_capable = True

    def __init__(self, get_response: Callable[[Any], Any]) -> None:
        self._get_response = get_response
        if iscoroutinefunction(get_response):
            markcoroutinefunction(self)

    def context(self, request: Any) -> dict[str, Any]:
        """The members to record. This is asked at each write, because a view may sign a user in."""
        if not hasattr(request, "user"):
            raise ImproperlyConfigured("Put everwas.django.ContextMiddleware after AuthenticationMiddleware.")
        members = {}
        if getattr(request.user, "is_authenticated", False):
            members["actor"] = request.user.get_username()
        # Not the path, which can hold a secret, and can be longer than a context may be.
        if request.resolver_match:
            members["view"] = request.resolver_match.view_name
        return members

    def _members(self, request: Any, request_id: str) -> dict[str, Any]:
        members = {"request": request_id} | self.context(request)
        # A username can be any field's value, such as a phone number, which JSON cannot hold.
        return members if members.get("actor") is None else members | {"actor": str(members["actor"])}

    def __call__(self, request: Any) -> Any:
        if iscoroutinefunction(self):
            return self._call_async(request)
        # Loading the user can itself write, to the session, so it must not happen in the middle of a write.
        self.context(request)
        with with_layer(partial(self._members, request, str(uuid4()))):
            return self._get_response(request)

    async def _call_async(self, request: Any) -> Any:
        await sync_to_async(self.context)(request)
        with with_layer(partial(self._members, request, str(uuid4()))):
            return await self._get_response(request)
