"""NVIDIA's naming, the rules that choose its packages, and the checks that they belong together."""
