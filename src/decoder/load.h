/* Files to grey pixels, by libvips. */
#ifndef FACEVEC_DECODER_LOAD_H
#define FACEVEC_DECODER_LOAD_H

#include "common/pixels/host.h"
#include "common/pixels/image.h"

/* Starts libvips with every loader blocked but ours. */
extern bool loaders_init(const char *program);

/* May change the file. Fails by host_fail. */
extern Image load_image(FormatReader reader, uint8_t *file, size_t size);

/* Frees the pixels, and whatever a failed load has left. */
extern void release_image(void);

#endif
