"""One backend for each runtime. Each is imported only when it is needed."""
