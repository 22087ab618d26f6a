"""Each SQL function as a query and its decoding, with no I/O. `Store` and `AsyncStore` both run these."""
