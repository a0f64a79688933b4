"""Benchmarks. Each drives the installed `dreamd` command, and prints ratios from one run."""
