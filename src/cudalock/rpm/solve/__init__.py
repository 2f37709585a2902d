"""Solving RPMs with libsolv, as dnf does."""
