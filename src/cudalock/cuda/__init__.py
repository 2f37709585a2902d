"""NVIDIA's naming, the rules that choose its packages, and coherence. No I/O."""
