"""What every command and call costs, on inputs that nothing was tuned to."""
