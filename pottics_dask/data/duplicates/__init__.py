"""Find near-duplicate images, which must not be used to score each other."""
