"""A repository: its metadata, keys, modules and advisories."""
