"""The RPM half of a resolve."""
