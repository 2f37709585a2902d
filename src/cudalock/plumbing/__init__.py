"""What any program needs: files, URLs, TOML tables, progress and words."""
