"""State in our own tables, on SQLite, MariaDB, MySQL or PostgreSQL."""
