"""Bytes by path or URL: sources, credentials, listings and atomic writes. It knows no image."""
