"""Joins the algorithms into training, prediction and evaluation, and stores and spreads their work."""
