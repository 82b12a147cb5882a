/* A matrix product with a few rows at once, which reads the matrix once for all of them. */
#ifndef FACEVEC_ENGINE_CODEC_PANEL_H
#define FACEVEC_ENGINE_CODEC_PANEL_H

#include <stddef.h>

#define PANEL_ROWS 16

/* One dimension of each row. */
typedef float PanelLine[PANEL_ROWS];

/* products[lines] = matrix[lines][dims] . panel[dims]; `lines` is a multiple of 4. */
extern void matrix_times_panel(PanelLine *products, const float *matrix, size_t lines,
                               const PanelLine *panel, size_t dims);

#endif
