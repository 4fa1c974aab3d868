"""`style`: kernels as a fingerprint of style."""
