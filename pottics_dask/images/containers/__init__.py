"""One reader for each kind of file. Each reads a header, and returns a `LazyImage`."""
