"""Write the synchronous client from the asynchronous one, which is its only source."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

CLIENT = Path(__file__).resolve().parent / "everwas/client"
HEADER = "# Generated from ../asynchronous by `make generate`; do not edit.\n"

REWRITES = {
    r"# Only when synchronous: ": "",
    r"Iterable\[str\] \| AsyncIterable\[str\]": "Iterable[str]",
    r"Coroutine\[Any, Any, (.*)\]": r"\1",
    r"AsyncGenerator\[(\w+), None\]": r"Generator[\1, None, None]",
    r"\b(async|await) ": "",
    r"Async(?=[A-Z])|\basync_|\basync(?=contextmanager)": "",
    r"\ba(?=(next|close)\()|(?<=__)a(?=(enter|exit|next)__)": "",
    r"\.asynchronous\b": ".synchronous",
}


def synchronous(source: Path) -> str:
    text = source.read_text(encoding="utf-8")
    for pattern, replacement in REWRITES.items():
        text = re.sub(pattern, replacement, text)
    for tidying in (["check", "--fix-only", "--select=I,F401,F811"], ["format"]):
        command = [sys.executable, "-m", "ruff", *tidying, "--quiet", f"--stdin-filename={source}"]
        text = subprocess.check_output(command, input=text, encoding="utf-8")
    return HEADER + text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file is stale")
    check = parser.parse_args().check
    for source in CLIENT.glob("asynchronous/*.py"):
        path, text = CLIENT / "synchronous" / source.name, synchronous(source)
        if not check:
            path.write_text(text, encoding="utf-8")
        elif not path.exists() or path.read_text(encoding="utf-8") != text:
            sys.exit(f"{path} is stale; run: make generate")


if __name__ == "__main__":
    main()
