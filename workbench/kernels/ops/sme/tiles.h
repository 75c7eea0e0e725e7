#include <arm_sme.h>

// A tile's number is part of the instruction, so each tile needs a line of its own.
#define READ_1(bits, tile) \
  for (int64_t row = 0; row < bytes / (bits / 8); row++, out += bytes) \
    svst1_hor_za##bits(tile, row, svptrue_b8(), out);
#define READ_2(bits, tile) READ_1(bits, tile) READ_1(bits, tile + 1)
#define READ_4(bits, tile) READ_2(bits, tile) READ_2(bits, tile + 2)
#define READ_8(bits, tile) READ_4(bits, tile) READ_4(bits, tile + 4)

// Fills ZA from `za`, row by row. Then writes out all the tiles whose elements have `size` bytes, tile after tile.
__arm_locally_streaming __arm_new("za")
void read_tiles(const uint8_t* za, uint8_t* out, int64_t size) {
  int64_t bytes = svcntb();
  for (int64_t row = 0; row < bytes; row++) svldr_za(row, za + row * bytes);

  if (size == 1) { READ_1(8, 0) }
  if (size == 2) { READ_2(16, 0) }
  if (size == 4) { READ_4(32, 0) }
  if (size == 8) { READ_8(64, 0) }
  if (size == 16) { READ_8(128, 0) READ_8(128, 8) }
}
