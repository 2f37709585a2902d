"""RPM files and rpm databases, read without rpm."""
