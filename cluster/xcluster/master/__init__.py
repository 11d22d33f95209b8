"""The master: a pure state machine inside a gRPC service and a journal."""
