"""Array operations in the forms that XLA runs fastest, with a batch along the last axis."""
