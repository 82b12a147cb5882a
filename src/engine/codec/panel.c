/* BLAS would serve, but keeps copies of its operands, which nobody could zero. */
#include "engine/codec/panel.h"

#include "common/vectorized.h"

/* Eight sums in registers hide the latency of the multiplications. */
#define LINES_AT_ONCE 4
#define LANES 8
#define VECTORS (PANEL_ROWS / LANES)

typedef float Lanes __attribute__((vector_size(LANES * sizeof(float)), aligned(4), may_alias));

VECTORIZED_AND_FUSED void
matrix_times_panel(PanelLine *products, const float *matrix, size_t lines, const PanelLine *panel,
                   size_t dims)
{
	for (size_t first = 0; first < lines; first += LINES_AT_ONCE, matrix += LINES_AT_ONCE * dims)
	{
		Lanes sums[LINES_AT_ONCE][VECTORS] = {0};

		for (size_t i = 0; i < dims; i++)
			for (size_t line = 0; line < LINES_AT_ONCE; line++)
				for (size_t v = 0; v < VECTORS; v++)
					sums[line][v] += matrix[line * dims + i] * ((const Lanes *) panel[i])[v];
		for (size_t line = 0; line < LINES_AT_ONCE; line++)
			for (size_t v = 0; v < VECTORS; v++)
				((Lanes *) products[first + line])[v] = sums[line][v];
	}
}
