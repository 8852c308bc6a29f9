"""Turning the shapes of any labelling tool into pixels, for a whole image or for one window of it."""
