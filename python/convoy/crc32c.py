"""CRC32C, the checksum of checkpoints, computed with tensor operations.

Python's library lacks this CRC, and a loop over bytes would take hours for a large model. But a CRC
is linear: that of a text is the CRC of its first half, moved past the length of the second half,
XOR that of the second half. Moving is a look-up in a table. So all blocks are folded in half at
once, again and again, until one word is left of each.
"""

import functools

import torch

# A number stands for a polynomial over GF(2), and its highest bit for the constant term.
_POLYNOMIAL = 0x82F63B78
_ONE = 1 << 31
_ALL_BITS = 0xFFFFFFFF


def _multiply(a: int, b: int) -> int:
    product = 0
    for bit in reversed(range(32)):
        if a >> bit & 1:
            product ^= b
        b = b >> 1 ^ (_POLYNOMIAL if b & 1 else 0)
    return product


@functools.cache
def _mover(size: int) -> int:
    """The factor that moves a CRC past `size` bytes, which is x to the power of 8 * size."""
    if size <= 1:
        return _ONE >> 8 * size
    return _multiply(_mover(size // 2), _mover(size - size // 2))


@functools.cache
def _table(size: int, first_bit: int) -> torch.Tensor:
    """Each value of the 16 bits from `first_bit` on, moved past `size` bytes."""
    table = torch.zeros(1, dtype=torch.int64, device="cpu")
    for bit in range(first_bit, first_bit + 16):
        table = torch.cat([table, table ^ _multiply(1 << bit, _mover(size))])
    return table.to(torch.int32)


def _move(words: torch.Tensor, size: int) -> torch.Tensor:
    low = _table(size, 0).index_select(0, (words & 0xFFFF).flatten())
    high = _table(size, 16).index_select(0, (words >> 16).bitwise_and_(0xFFFF).flatten())
    return low.bitwise_xor_(high).view(words.shape)


def _of_rows(rows: torch.Tensor) -> list[int]:
    count, size = rows.shape
    # Zeros in front change nothing, as long as the CRC's initial value is left out until the end.
    padded = max(4, 1 << (size - 1).bit_length())
    words = torch.cat([rows.new_zeros(count, padded - size), rows], dim=1).view(torch.int32)
    while (half := words.shape[1] // 2) > 0:
        words = _move(words[:, :half], 4 * half).bitwise_xor_(words[:, half:])
    ends = _multiply(_ALL_BITS, _mover(size)) ^ _ALL_BITS
    return [(word & _ALL_BITS) ^ ends for word in _move(words, 4).flatten().tolist()]


def checksums_of_blocks(data: bytes, block_size: int) -> list[int]:
    """The CRC32C of each block of `data`, which must not be empty. The last may be shorter."""
    flat = torch.frombuffer(bytearray(data), dtype=torch.uint8)
    whole = len(data) // block_size * block_size
    groups = [flat[:whole].view(-1, block_size), flat[whole:].unsqueeze(0)]
    return [checksum for rows in groups if rows.numel() > 0 for checksum in _of_rows(rows)]
