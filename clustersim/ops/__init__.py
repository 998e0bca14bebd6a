"""The shared vocabulary: kinds of kernel and collective, and the steps that programs are made of."""
