"""Child processes, background threads, logging and the memory allocator."""
