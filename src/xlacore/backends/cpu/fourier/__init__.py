"""Short Fourier transforms, one in each lane of a vector."""
