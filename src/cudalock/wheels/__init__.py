"""Python indexes and the uv driver."""
