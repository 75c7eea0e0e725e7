"""The transpose: by TMA and swizzled tiles, or through a padded tile."""
