"""Container images: registries, OCI layouts and archives, and the files in their layers."""
