"""How good the predictions that were served have turned out, and what each arm earns."""
