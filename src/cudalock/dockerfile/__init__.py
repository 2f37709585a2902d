"""Reading a Dockerfile and its shell without running them, and our markers in it."""
