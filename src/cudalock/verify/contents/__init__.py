"""`verify --contents`: the locked files' own bytes, and whether they load."""
