svbool_t all = svptrue_b32(), across = svwhilelt_b32(left, n);  // Transposed in tile 3, and out by its columns.
svzero_za();
svmopa_za32_m(3, all, all, svld1(across, b + left), svld1(svwhilelt_b32(top, m), a + top));
for (int64_t row = top; row < m && row < top + side; row++) svst1_ver_za32(3, row - top, across, c + row * n + left);
