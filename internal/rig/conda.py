"""Installs programs that the tests need from conda-forge, for machines that have no conda of their own.

Usage: conda.py DIRECTORY PACKAGE...
"""

import asyncio
import sys

import rattler


async def install(directory: str, packages: list[str]) -> None:
    # The virtual packages describe this machine, such as its C library.
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, directory, show_progress=False)


asyncio.run(install(sys.argv[1], sys.argv[2:]))
