/* When a gallery's model is fitted, and on which rows. */
#ifndef FACEVEC_ENGINE_CACHE_FIT_H
#define FACEVEC_ENGINE_CACHE_FIT_H

#include "engine/cache/gallery.h"

/* Gives a gallery that has no slots yet its layout, and a model if it has none. */
extern void fit_first_rows(Gallery *gallery, const void *values, const uint16_t *offsets,
                           size_t rows, size_t expected);

/*
 * After as many changes as half its size, compares the model with the gallery's rows. A gallery
 * that has drifted, or is mostly free slots, is emptied, so that the mirror loads it afresh.
 */
extern Status fit_review(Gallery *gallery);

#endif
