"""How stored bytes are laid out, compressed, versioned and migrated."""
