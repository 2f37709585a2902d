"""The wheel half of a resolve."""
