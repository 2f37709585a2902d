"""Resolving: making a lock from a manifest, and from the old lock if there is one."""
