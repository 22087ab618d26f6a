"""Reading ActivityWatch's file of categories or settings. The store decides what its rules mean."""

from pathlib import Path
from typing import Any

import orjson

from everwas.activity.files import READ_ERRORS, unreadable
from everwas.client.errors import Invalid

_MOST_MEBIBYTES = 10


def read_categories(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(_MOST_MEBIBYTES * 2**20 + 1)
        if len(content) > _MOST_MEBIBYTES * 2**20:
            raise Invalid(f"{path} is over {_MOST_MEBIBYTES} MiB, which is too large for a file of categories.")
        return orjson.loads(content.decode("utf-8-sig"))
    except READ_ERRORS as error:
        raise Invalid(f"{path}: {unreadable(error).detail}") from error
    except orjson.JSONDecodeError as error:
        raise Invalid(f"{path} is cut short, or is not valid JSON ({error}).") from error
