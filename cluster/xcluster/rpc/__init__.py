"""The control plane's transport: stubs, channels, tokens and TLS."""
