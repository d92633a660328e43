"""The backend for more than one machine: a schema in a PostgreSQL database. It needs the `cluster` extra."""
