"""Every collection name, field name and transition: the SQL, and the calls that run it."""
