"""The join rules, the window that they run in, and the clocks that drive them."""
