"""An insurer's model at each of its releases. As a program, it migrates to the release that is named."""

import sys
from decimal import Decimal

from pydantic import create_model

import everwas

_FIRST = {"number": str, "holder": str, "euros": Decimal}
_NOTE = {"note": (str | None, None)}
FIELDS = {
    1: _FIRST,
    2: _FIRST | _NOTE,
    3: _FIRST | _NOTE | {"region": str},
    4: {"code": str, "holder": str, "euros": Decimal, "region": str} | _NOTE,
    5: {"code": int, "holder": str, "euros": Decimal, "region": str} | _NOTE,
    6: {"code": int, "holder": str, "cents": int, "region": str} | _NOTE,
    7: {"code": int, "given": str, "family": str, "cents": int, "region": str} | _NOTE,
}
MODELS = {release: create_model(f"Policy{release}", **fields) for release, fields in FIELDS.items()}


def upgrade_to(release):
    """Each step fails on content that has had it already, so a second conversion cannot pass unseen."""

    def upgrade(old, ordinal):
        new, steps = dict(old), range(ordinal + 1, release + 1)
        if 3 in steps:
            new["region"] = "EU"
        if 4 in steps:
            new["code"] = new.pop("number")
        if 5 in steps:
            new["code"] = int(new["code"].removeprefix("P"))
        if 6 in steps:
            new["cents"] = int(new.pop("euros") * 100)
        if 7 in steps:
            new["given"], new["family"] = new.pop("holder").split()
        return new

    return upgrade


def policies_of(store, release):
    key = "number" if release < 4 else "code"
    return store.model("policies", MODELS[release], unique=[key], upgrade=upgrade_to(release) if release > 2 else None)


def _report_and_pause(notice):
    """The test lets each batch go ahead by a line of input, or all of them by ending the input."""
    print(notice, flush=True)
    sys.stdin.readline()


if __name__ == "__main__":
    with everwas.connect(sys.argv[1]) as opened:
        print(policies_of(opened, int(sys.argv[2])).migrate(batch_size=7, on_notice=_report_and_pause))
