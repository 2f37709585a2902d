"""What ELF files need and offer, read without unpacking or running them."""
