/* Just enough of a CUDA driver to be probed in the virtual machine. */
static volatile int launches;

int cuInit(unsigned flags) { return launches = 0; }

int cuLaunchKernel(void *function) { return ++launches < 0; }
