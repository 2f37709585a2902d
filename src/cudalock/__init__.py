"""One lock per release for the RPMs and wheels of a CUDA image."""
