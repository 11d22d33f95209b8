"""The `xcluster` command: parses options, calls the library, renders the result."""
