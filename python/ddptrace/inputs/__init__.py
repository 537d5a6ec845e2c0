"""Which files to read, and the typed view of what the core found in them."""
