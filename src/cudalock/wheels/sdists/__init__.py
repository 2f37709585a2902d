"""Source archives: what they say of themselves, read without running any of their code."""
