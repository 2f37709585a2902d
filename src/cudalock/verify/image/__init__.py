"""`verify --image`: a built image against its stage."""
