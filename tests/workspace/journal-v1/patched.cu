__global__ void k(float* y) {
  y[0] = __expf(y[1]);
}
