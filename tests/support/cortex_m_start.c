/* Starts a C program on qemu's MPS2 boards: the vector table, the FPU, and an exit for any fault. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

extern void _start(void);

static void reset(void) {
    *(volatile uint32_t *)0xE000ED88 |= 0xF << 20; /* CPACR: full access to the FPU. */
    __asm__ volatile("dsb; isb");
    _start();
}

static void fault(void) { _Exit(3); }

__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {
    (void (*)(void))0x20010000, reset, fault, fault, fault, fault, fault};

/* Newlib declares this for the examples, and leaves it to the board. */
int clock_gettime(clockid_t which, struct timespec *now) {
    (void)which;
    *now = (struct timespec){0, 0};
    return 0;
}

/* Semihosting's own streams are a console, which takes neither pipes nor every byte. */
__attribute__((constructor)) static void redirect(void) {
    if (!freopen("input", "rb", stdin) || !freopen("output", "wb", stdout)) _Exit(4);
}
