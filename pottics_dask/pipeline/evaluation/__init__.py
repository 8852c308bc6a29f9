"""From a model and labelled images to scores and pictures."""
