"""How cost grows with the input, and what that means for the size of a deployment."""
