"""From a model and images to arrays or files."""
