"""Small, real, signed stand-ins for NVIDIA's and PyTorch's packages."""
