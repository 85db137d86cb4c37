"""Installing, upgrading and removing the engine, and what else takes a superuser."""
