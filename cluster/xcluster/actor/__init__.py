"""The fork server and the process that hosts one actor. Nothing here loads gRPC."""
