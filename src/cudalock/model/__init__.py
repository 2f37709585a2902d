"""The manifest and the lock: their types, their formats, and what follows from them alone."""
