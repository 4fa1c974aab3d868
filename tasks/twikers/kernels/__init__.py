"""Token-wise kernels: each token blends its key or value with its neighbours', by weights of its own."""
