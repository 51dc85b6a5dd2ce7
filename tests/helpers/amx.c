/* Runs AMX's instructions on an x86-64 CPU that lacks them, from a handler for SIGILL.
 *
 * It decodes the machine code, and follows Intel's manual. Where a real CPU would fault, it aborts.
 * It also stands in for Linux's arch_prctl. Where Linux grants AMX, the real unit runs instead.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <math.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

int amx_is_refused, amx_is_real;
long amx_products, amx_configurations, amx_releases;
static int is_granted;
static __thread struct { int is_configured; uint32_t tiles[8][16][16]; } unit;

static void require(int holds, const char *rule) {
  if (!holds) fprintf(stderr, "AMX: %s\n", rule), abort();
}

static void configure(const uint8_t *bytes) {
  for (int n = 0; n < 64; n++) {
    int is_width = n >= 16 && n < 32 && n % 2 == 0, is_height = n >= 48 && n < 56;
    require(bytes[n] == (n == 0 ? 1 : is_width ? 64 : is_height ? 16 : 0), "bad configuration");
  }
  memset(&unit, 0, sizeof unit);
  unit.is_configured = 1;
  __sync_fetch_and_add(&amx_configurations, 1);
}

static float flushed(float x) { return fpclassify(x) == FP_SUBNORMAL ? copysignf(0, x) : x; }

static float half(uint32_t word, int part) {
  union { uint32_t bits; float value; } x = {word >> 16 * part << 16};
  return flushed(x.value);
}

static void multiply(int opcode, int prefix, int total, int a, int b) {
  require(total != a && total != b && a != b, "the registers must differ");
  for (int i = 0; i < 16; i++)
    for (int j = 0; j < 16; j++) {
      union { uint32_t bits; float value; } sum = {unit.tiles[total][i][j]};
      float halves[2] = {0, 0};
      for (int k = 0; k < 16; k++) {
        uint32_t x = unit.tiles[a][i][k], y = unit.tiles[b][k][j];
        for (int n = 0; opcode == 0x5C && n < 2; n++)
          halves[n] = flushed(fmaf(half(x, n), half(y, n), halves[n]));
        /* The prefixes none, 66, F3 and F2 are tdpbuud, tdpbusd, tdpbsud and tdpbssd. */
        for (int n = 0; opcode == 0x5E && n < 32; n += 8)
          sum.bits += (prefix & 2 ? (int8_t)(x >> n) : (uint8_t)(x >> n)) *
                      (prefix & 1 ? (int8_t)(y >> n) : (uint8_t)(y >> n));
      }
      if (opcode == 0x5C) sum.value = flushed(flushed(sum.value) + flushed(halves[0] + halves[1]));
      unit.tiles[total][i][j] = sum.bits;
    }
  __sync_fetch_and_add(&amx_products, 1);
}

static void emulate(int signal, siginfo_t *info, void *context) {
  static const int numbers[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                REG_R12, REG_R13, REG_R14, REG_R15};
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  const uint8_t *code = (const uint8_t *)registers[REG_RIP], *next = code + 5;
  require(code[0] == 0xC4 && (code[1] & 0x9F) == 0x82 && !(code[2] & 0x84), "not an instruction");
  int prefix = code[2] & 3, opcode = code[3];
  int mode = code[4] >> 6, tile = code[4] >> 3 & 7, other = code[4] & 7;
  int64_t address = 0, stride = 0;
  if (mode != 3) {
    int base = other, index = 4;
    if (other == 4) {
      base = *next & 7, index = (*next >> 3 & 7) | (code[1] & 0x40 ? 0 : 8);
      stride = index == 4 ? 0 : registers[numbers[index]] << (*next >> 6);
      next++;
    }
    int has_base = mode || base != 5;
    int32_t offset = 0;
    if (mode == 1) offset = (int8_t)*next++;
    if (mode == 2 || !has_base) memcpy(&offset, next, 4), next += 4;
    address = offset + (has_base     ? registers[numbers[base | (code[1] & 0x20 ? 0 : 8)]]
                        : other == 5 ? (int64_t)next
                                     : 0);
  }
  registers[REG_RIP] = (greg_t)next;
  if (opcode == 0x49 && prefix == 0) {
    if (mode != 3) return configure((const uint8_t *)(address + stride));
    unit.is_configured = 0;
    __sync_fetch_and_add(&amx_releases, 1);
    return;
  }
  require(is_granted, "Linux was not asked");
  require(unit.is_configured, "this thread has no configuration");
  if (opcode == 0x49 && prefix == 3) {
    memset(unit.tiles[tile], 0, sizeof unit.tiles[tile]);
  } else if (opcode == 0x4B && prefix >= 2 && mode != 3 && other == 4) {
    for (int row = 0; row < 16; row++) {
      void *memory = (void *)(address + row * stride), *held = unit.tiles[tile][row];
      memcpy(prefix == 3 ? held : memory, prefix == 3 ? memory : held, 64);
    }
  } else {
    require(mode == 3 && (opcode == 0x5E || (opcode == 0x5C && prefix == 2)), "unknown opcode");
    multiply(opcode, prefix, tile, other, ~code[2] >> 3 & 7);
  }
}

long syscall(long number, ...) {
  long (*real)(long, ...) = (long (*)(long, ...))dlsym(RTLD_NEXT, "syscall"), x[6];
  va_list given;
  va_start(given, number);
  for (int n = 0; n < 6; n++) x[n] = va_arg(given, long);
  va_end(given);
  if (number == 158 && x[0] == 0x1023 && x[1] == 18) {
    if (amx_is_refused) return errno = EPERM, -1;
    amx_is_real = real(number, x[0], x[1]) == 0;
    struct sigaction action = {.sa_sigaction = emulate, .sa_flags = SA_SIGINFO};
    if (!amx_is_real) sigaction(SIGILL, &action, NULL);
    return is_granted = 1, 0;
  }
  if (number == 158 && x[0] == 0x1022) return *(uint64_t *)x[1] = is_granted ? 0x602E7 : 0x202E7, 0;
  return real(number, x[0], x[1], x[2], x[3], x[4], x[5]);
}
