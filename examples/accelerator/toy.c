/* A toy accelerator. Its memory is its own: an address that it hands out means nothing to the
 * host, and any use of one there is a fault. It runs one command, a dense layer. */

#define TOY_TAG ((uintptr_t)0xD1 << 56)

static void *toy_inside(const void *address) { return (void *)((uintptr_t)address ^ TOY_TAG); }

void *toy_allocate(size_t bytes) {
  void *memory = malloc(bytes);
  return memory ? toy_inside(memory) : NULL;
}

void toy_release(void *device) { free(toy_inside(device)); }

int toy_upload(void *device, const void *host, size_t bytes) {
  __builtin_memcpy(toy_inside(device), host, bytes);
  return 0;
}

int toy_download(void *host, const void *device, size_t bytes) {
  __builtin_memcpy(host, toy_inside(device), bytes);
  return 0;
}

/* y = x @ w, plus bias unless that is NULL, and then relu if asked. */
void toy_dense(int64_t m, int64_t k, int64_t n, const float *x, const float *w, const float *bias,
               int relu, float *y) {
  x = toy_inside(x), w = toy_inside(w), y = toy_inside(y);
  bias = bias ? toy_inside(bias) : NULL;
  for (int64_t i = 0; i < m; i++, x += k, y += n) {
    for (int64_t j = 0; j < n; j++) y[j] = bias ? bias[j] : 0;
    for (int64_t r = 0; r < k; r++)
      for (int64_t j = 0; j < n; j++) y[j] += x[r] * w[r * n + j];
    for (int64_t j = 0; relu && j < n; j++) y[j] = y[j] < 0 ? 0 : y[j];
  }
}
