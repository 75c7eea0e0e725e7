int first(void) { return 3; }
