"""Installs conda-forge's PostgreSQL: python -m everwas.embedded.fetch MAJOR PREFIX."""

import asyncio
import sys
from pathlib import Path

import rattler


async def _install(major: str, prefix: Path) -> None:
    packages = await rattler.solve(
        ["conda-forge"], [f"postgresql {major}.*"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(packages, target_prefix=prefix, show_progress=False)
    (prefix / ".complete").touch()


if __name__ == "__main__":
    asyncio.run(_install(sys.argv[1], Path(sys.argv[2])))
