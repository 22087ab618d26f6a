"""A CSV file that is sent while it is read, so that its size does not matter."""

from collections.abc import Iterable
from contextlib import ExitStack
from itertools import chain, islice
from urllib.parse import quote

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

_LINES_AT_ONCE = 500


class Download(StreamingResponse):
    def __init__(self, name: str, lines: Iterable[str]) -> None:
        rest = iter(lines)
        chunks = iter(lambda: "".join(islice(rest, _LINES_AT_ONCE)), "")
        # The first is read now, while an error can still become a page. Without its mark, Excel takes the file for
        # another encoding.
        first = next(chunks, "").encode("utf-8-sig")
        headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}.csv"}
        super().__init__(chain([first], map(str.encode, chunks)), media_type="text/csv", headers=headers)
        # What the lines need. It is let go when the last is sent, or the browser gives up.
        self.held = ExitStack()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self.held:
            await super().__call__(scope, receive, send)
