"""Learning the CRF from labelled graphs. It is given functions that reach them, wherever they are kept."""
