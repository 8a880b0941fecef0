"""Each role as a step: batches in, batches and state changes out, with no I/O or clock inside."""
