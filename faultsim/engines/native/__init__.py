"""The numba engine. It runs the good network once, and then carries only each fault's difference.

Sixteen patterns share each SIMD vector, so kernels are plain loops over a tensor's elements. What a lane
computes never depends on the other lanes: that is why no verdict changes with threads, shards or batches.
"""
