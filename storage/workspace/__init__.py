"""What Spanwise stores: units of work under their keys, and named artifacts."""
