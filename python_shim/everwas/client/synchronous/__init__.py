# Generated from ../asynchronous by `make generate`; do not edit.
"""The part of the client that waits for the database."""
