"""Checking a dataset: each sample alone, then the whole set."""
