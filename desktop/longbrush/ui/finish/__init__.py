"""Taking a finished picture further."""
