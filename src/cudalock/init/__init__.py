"""Other tools' files, read as the start of a manifest. Nothing is run, and nothing is fetched."""
