"""How bytes are cut into messages on a bridge's socket and in a relay."""

import struct

LENGTH = struct.Struct("<I")
RELAY_CHUNK_BYTES = 256 * 1024
