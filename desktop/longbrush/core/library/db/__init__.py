"""The SQLite database: its schema, migrations and backups."""
