"""One reader per layout. Each takes a Tree and returns a Dataset, or None if the layout is not its own."""
