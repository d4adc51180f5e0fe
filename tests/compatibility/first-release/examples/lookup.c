/* Chooses a method for two layers from an exported header.
 *
 *     tuner export --format c -o table.h
 *     cc -I. examples/lookup.c -o lookup && ./lookup [DEVICE]
 */
#include <stdio.h>

#include "table.h"

static void show(const char *device, const tuner_layer *layer) {
    const tuner_entry *entry = tuner_measured(device, layer);
    printf("%dx%dx%d->%d: %s", layer->height, layer->width, layer->in_channels, layer->out_channels,
           tuner_method_name(select_method(device, layer)));
    if (entry) {
        printf(" (measured: %.1f us with %s)\n", entry->time_us, entry->params);
    } else {
        printf(" (by the rule)\n");
    }
}

int main(int argc, char **argv) {
    const char *device = argc > 1 ? argv[1] : tuner_devices[0].name;
    tuner_layer padded = tuner_make_layer(56, 56, 64, 64, 3, 3);
    tuner_layer pointwise = tuner_make_layer(60, 80, 96, 24, 1, 1);
    padded.pad_top = padded.pad_bottom = padded.pad_left = padded.pad_right = 1;
    show(device, &padded);
    show(device, &pointwise);
    return 0;
}
