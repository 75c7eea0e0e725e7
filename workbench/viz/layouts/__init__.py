"""Pictures of layouts, swizzles, banks and fragments."""
