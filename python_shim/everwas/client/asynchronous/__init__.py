"""The part of the client that waits for the database."""
