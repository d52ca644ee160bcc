"""Sizes that all families share. They are reasoned, not yet measured on a GPU.

A kernel sees the upper-case integers here, and in its family's module of `catalogue`, as constants.
"""

WARP = 32
"""Threads that exchange values through `warp.cuh`."""

THREADS = 256
"""Threads in a block. A power of two."""

SAMPLES_PER_THREAD = 16
"""How many samples of a `tile.cuh` tile one thread reads. A multiple of 4."""

MAX_TILE_ROWS = 32
"""Channels in such a tile. With fewer channels, the tile is narrower and longer."""

WORKSPACE_BYTES = 128 * 2**20
"""Scratch memory that a primitive aims to stay within."""

PENDING_UPLOAD_BYTES = 128 * 2**20
"""How far reading may run ahead of the copies, besides the last one. It bounds pinned memory."""

UPLOAD_PIECE_BYTES = 64 * 2**20
"""Pageable arrays pass through pinned buffers of at most this size."""

MAX_UPLOAD_OVERHEAD = 1.5
"""A pinned view is sent with its gaps, not packed, if that multiplies the bytes by at most this."""
