"""Class probabilities and segments that another program made."""
