"""What the user owns: jobs, pictures, models and settings, indexed in SQLite."""
