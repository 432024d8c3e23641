/* Prints the likeliest class of the image on standard input. `model.py` says how to build it. */
#include <stdio.h>

#include "labels.h"
#include "resnet.h"

#include "../openmp_team.h"

enum { CLASSES = RESNET_RESULT_0_BYTES / sizeof(float) };

static _Alignas(64) char scratch[RESNET_SCRATCH_BYTES + 1];
static unsigned char pixels[RESNET_ARGUMENT_0_BYTES];

int main(void) {
    int width, height, most;
    if (scanf("P6 %d %d %d", &width, &height, &most) != 3 || width != 224 || height != 224 || most != 255 ||
        getchar() == EOF || fread(pixels, sizeof pixels, 1, stdin) != 1) {
        fputs("expected a binary PPM of 224 x 224 pixels, with 8 bits a colour and no comments\n", stderr);
        return 1;
    }

    float probabilities[CLASSES];
    const void *arguments[] = {pixels};
    void *results[] = {probabilities};
    if (call_with_team(resnet_parallel, arguments, results, scratch) != XLACORE_OK) return 1;

    int best = 0;
    for (int k = 1; k < CLASSES; k++)
        if (probabilities[k] > probabilities[best]) best = k;
    printf("%.4f %s\n", probabilities[best], labels[best]);
    return 0;
}
