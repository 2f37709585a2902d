"""Questions about locks: what changed, why a package is there, and what is newer."""
