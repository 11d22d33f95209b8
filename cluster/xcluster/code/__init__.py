"""Finding, packing and unpacking the user's code."""
