"""What is stored, and how events apply: frozen encodings, kinds, spans and the tree. No I/O."""
