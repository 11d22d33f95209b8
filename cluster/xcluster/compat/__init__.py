"""Other systems' interfaces, built on the public API."""
