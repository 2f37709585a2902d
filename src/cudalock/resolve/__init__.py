"""Manifest and old lock in, lock out."""
