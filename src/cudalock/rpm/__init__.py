"""Repodata, modules, solvers, rpm databases and signatures."""
