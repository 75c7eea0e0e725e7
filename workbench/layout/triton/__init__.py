"""Triton's and Gluon's layouts, as objects or as TTGIR text. Nothing here needs Triton."""
