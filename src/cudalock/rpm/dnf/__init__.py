"""Solving RPMs with the host's own dnf."""
