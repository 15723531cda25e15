"""Tables, transactions and bulk transfer, the same on SQLite and PostgreSQL."""
