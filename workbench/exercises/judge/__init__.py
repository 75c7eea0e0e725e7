"""Judges a reader's kernel: runs it on several cases, draws a wrong result, and times a right one."""
