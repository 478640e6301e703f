"""Where and how kernels run: devices, threads, the cache and memory."""
