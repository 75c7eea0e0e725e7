// Moving operands into the order in which outer products read them, and results out of ZA.
// A panel is `tiles` vectors wide and holds all of k. What lies past the edge of a matrix is packed as zeros.
#pragma once

#include <arm_sme.h>

// region: pack-a
// An outer product takes a column of A, but memory has its rows. So turn A through a tile, one square at a time.
// The unit is a word of 4 bytes: one float, or the 2 or 4 neighbours in k that a widening product takes at once.
static void pack_a(const void* a, uint32_t* packed, int64_t m, int64_t row_bytes, int64_t tiles)
    __arm_streaming __arm_out("za") {
  int64_t side = svcntw(), width = tiles * side, words = (row_bytes + 3) / 4;
  for (int64_t panel = 0; panel < m; panel += width, packed += words * width)
    for (int64_t top = panel; top < panel + width; top += side)
      for (int64_t word = 0; word < words; word += side) {
        // Rows go in as horizontal slices.
        svzero_za();
        svbool_t inside = svwhilelt_b8(4 * word, row_bytes);
        for (int64_t i = 0; i < side && top + i < m; i++) {
          svuint8_t row = svld1(inside, (const uint8_t*)a + (top + i) * row_bytes + 4 * word);
          svwrite_hor_za32_m(0, i, svptrue_b32(), svreinterpret_u32(row));
        }
        // Columns come out as vertical ones.
        for (int64_t j = 0; j < side && word + j < words; j++)
          svst1_ver_za32(0, j, svptrue_b32(), packed + (word + j) * width + top - panel);
      }
}
// endregion

// Rows of B are vectors already. Packing puts a panel's rows end to end, so that one load can take several.
static void pack_b(const float* b, float* packed, int64_t k, int64_t n, int64_t tiles) __arm_streaming {
  int64_t side = svcntw();
  for (int64_t panel = 0; panel < n; panel += tiles * side)
    for (int64_t p = 0; p < k; p++)
      for (int64_t left = panel; left < panel + tiles * side; left += side, packed += side)
        svst1(svptrue_b32(), packed, svld1(svwhilelt_b32(left, n), b + p * n + left));
}

// Writes the four tiles to the block of C whose corner is (top, left). Tiles 0 and 1 are its upper half.
static void store_2x2(void* c, int64_t m, int64_t n, int64_t top, int64_t left) __arm_streaming __arm_in("za") {
  int64_t side = svcntw();
  svbool_t first = svwhilelt_b32(left, n), second = svwhilelt_b32(left + side, n);
  uint32_t* row = (uint32_t*)c + top * n + left;
  for (int64_t i = 0; i < side && top + i < m; i++, row += n) {
    svst1_hor_za32(0, i, first, row);
    svst1_hor_za32(1, i, second, row + side);
  }
  for (int64_t i = 0; i < side && top + side + i < m; i++, row += n) {
    svst1_hor_za32(2, i, first, row);
    svst1_hor_za32(3, i, second, row + side);
  }
}
