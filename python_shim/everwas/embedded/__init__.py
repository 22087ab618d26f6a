"""A real PostgreSQL in a folder, started on demand."""
