"""`audit`: the checks of contents, on files that the user built."""
