"""Questions about locks: what changed, why a package is there, what is newer, what goes around them."""
