"""The checks of `cudalock verify`. `verify_release.py` has their table."""
