"""Two engines: `native` (numba) builds the matrices, and `tensor` (torch) gives gradients and checks it."""
