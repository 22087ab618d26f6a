"""Run with the release of format 1: saves something of every kind that it has."""

import sys

import everwas
from tests.support.data import varied_store

with everwas.connect(sys.argv[1]) as store:
    assert store.format_version() == 1
    varied_store(store)
