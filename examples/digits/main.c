/* Reads handwritten digits with the code that Tempra generated from digits.onnx, and times it.
   Each line of the data file is a label and then 64 pixels from 0 to 16. */
#include "digits.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { SIDE = 8, PIXELS = SIDE * SIDE, CLASSES = 10, DARKEST = 16, MOST_SAMPLES = 1000, SHOWN = 6 };

typedef struct {
    int label, prediction;
    float pixels[PIXELS], probabilities[CLASSES];
} Sample;

/* Returns 0, or the model's error. This is all that using the model takes. */
static int classify(Sample *sample) {
    static char workspace[DIGITS_WORKSPACE_BYTES];
    const int status = digits_run(workspace, sample->pixels, sample->probabilities);
    sample->prediction = 0;
    for (int digit = 1; digit < CLASSES; digit++)
        if (sample->probabilities[digit] > sample->probabilities[sample->prediction])
            sample->prediction = digit;
    return status;
}

static int parse_sample(const char *line, Sample *sample) {
    for (int i = -1; i < PIXELS; i++) {
        char *end;
        const long value = strtol(line, &end, 10);
        if (end == line || value < 0 || value > DARKEST)
            return 0;
        if (i < 0)
            sample->label = (int)value;
        else
            sample->pixels[i] = (float)value;
        line = end;
    }
    return 1;
}

/* Returns how many samples there are, or 0 after saying what is wrong. */
static int read_samples(const char *path, Sample *samples) {
    FILE *file = fopen(path, "r");
    if (!file) {
        perror(path);
        return 0;
    }
    char line[512];
    int count = 0, valid = 1;
    while (valid && fgets(line, sizeof line, file))
        valid = count < MOST_SAMPLES && parse_sample(line, &samples[count++]);
    fclose(file);
    if (valid && count)
        return count;
    fprintf(stderr, "%s: expected 1 to %d lines, each a label and %d pixels from 0 to %d\n", path,
            MOST_SAMPLES, PIXELS, DARKEST);
    return 0;
}

static void draw(const Sample *samples, int count) {
    static const char shades[DARKEST + 2] = "   ..::++**###@@@";
    for (int row = 0; row < SIDE; row++) {
        putchar('\n');
        for (int i = 0; i < count; i++) {
            for (int column = 0; column < SIDE; column++)
                putchar(shades[(int)samples[i].pixels[row * SIDE + column]]);
            printf("    ");
        }
    }
    putchar('\n');
    for (int i = 0; i < count; i++)
        printf("%d (%3.0f%%)    ", samples[i].prediction,
               100.0 * samples[i].probabilities[samples[i].prediction]);
    printf("\n\n");
}

static double seconds_per_run(Sample *samples, int count) {
    const clock_t start = clock();
    double runs = 0;
    while (clock() - start < CLOCKS_PER_SEC / 4) {
        for (int i = 0; i < count; i++)
            classify(&samples[i]);
        runs += count;
    }
    return (double)(clock() - start) / CLOCKS_PER_SEC / runs;
}

int main(int argc, char **argv) {
    static Sample samples[MOST_SAMPLES];
    if (argc != 2) {
        fprintf(stderr, "usage: %s held_out.txt\n", argv[0]);
        return 2;
    }
    if (!digits_supported()) {
        fprintf(stderr, "this CPU lacks instructions that the model was compiled for\n");
        return 1;
    }
    const int count = read_samples(argv[1], samples);
    if (!count)
        return 1;
    int right = 0;
    for (int i = 0; i < count; i++) {
        const int status = classify(&samples[i]);
        if (status != 0) {
            fprintf(stderr, "the model failed with status %d\n", status);
            return 1;
        }
        right += samples[i].prediction == samples[i].label;
    }
    draw(samples, count < SHOWN ? count : SHOWN);
    printf("Accuracy:  %d of %d held-out digits\n", right, count);
    printf("Latency:   %.2f microseconds a digit\n", 1e6 * seconds_per_run(samples, count));
    printf("Workspace: %d bytes, and no heap\n", DIGITS_WORKSPACE_BYTES);
    return 0;
}
