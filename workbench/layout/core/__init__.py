"""What a layout is: nested tuples, shape and stride, swizzles and pointers."""
