svbool_t all = svptrue_b32(), l = svwhilelt_b32(left, n), r = svwhilelt_b32(left + side, n);
svzero_za();
for (const float *x = a + top, *y = b + left; x < a + k * m; x += m, y += n) {
  svfloat32_t up = svld1(svwhilelt_b32(top, m), x), down = svld1_vnum(svwhilelt_b32(top + side, m), x, 1);
  svfloat32_t first = svld1(l, y), second = svld1_vnum(r, y, 1);
  svmopa_za32_m(0, all, all, up, first), svmopa_za32_m(1, all, all, down, first);
  svmopa_za32_m(2, all, all, up, second), svmopa_za32_m(3, all, all, down, second);
}
for (int64_t i = 0; i < 2 * side && top + i < m; i++) {
  svfloat32_t zero = svdup_f32(0);
  svst1(l, c + (top + i) * n + left, i < side ? svread_hor_za32_m(zero, all, 0, i) : svread_hor_za32_m(zero, all, 1, i - side));
  svst1_vnum(r, c + (top + i) * n + left, 1, i < side ? svread_hor_za32_m(zero, all, 2, i) : svread_hor_za32_m(zero, all, 3, i - side));
}
