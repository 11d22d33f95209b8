"""The data plane: frames, serialization, shared memory and the handshake."""
