"""What is measured of a finished mask: areas, a table of objects, polygons and a mask for each class."""
