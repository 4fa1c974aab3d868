"""`run`: several workflows as one study."""
