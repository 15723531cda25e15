"""Alembic's entry point. `Database.migrate` hands it a connection that holds the write lock."""

from alembic import context

connection = context.config.attributes["connection"]
if connection.dialect.name == "postgresql":
    # Give up, rather than queue every other query behind a change that waits for a table.
    connection.exec_driver_sql("SET LOCAL lock_timeout = '30s'")
context.configure(connection=connection, render_as_batch=True)
context.run_migrations()
