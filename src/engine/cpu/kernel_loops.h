/*
 * The kernels' loops. A file includes this after defining, for its instruction set:
 *
 *   KERNEL                        the attributes of an inlined function
 *   ENTRY                         those of a function in the table
 *   Bytes, Sums                   a vector of bytes, and an accumulator
 *   NARROW_STEPS                  how often products of nibbles may be added before reducing
 *   load(), broadcast() of 4 bytes, low_nibbles(), high_nibbles(), keep_in_register()
 *   multiply_add(sums, codes, probe)
 *   add_widened(totals, sums)  adds lane by lane, in 32 bits
 *   add_reduced(dots, sums)    adds the totals of 8 accumulators to 8 dots
 *   mask_within(keys, threshold)       a bit for each of 32 keys
 */
#include "common/service/memory.h"

#define STEP sizeof(Bytes)

/* The hardware's prefetcher stops at each page and cannot follow eight rows at once. */
#define PREFETCH_BYTES 4096

/* Kernels are compiled with and without layers, and `layered` is that constant. */
KERNEL size_t
row_step(const DotTask *task, bool layered)
{
	return layered ? CHUNK_BYTES : task->width;
}

/* Where a row has its byte `at`; or with several `rows`, as far into all of their bytes. */
KERNEL size_t
byte_offset(const DotTask *task, size_t at, size_t rows, bool layered)
{
	return layered ? at / CHUNK_BYTES * task->layer_step + at % CHUNK_BYTES * rows : at * rows;
}

KERNEL void
nibble_dots(const DotTask *task, const uint8_t *const rows[GROUP_ROWS], bool layered, bool prefetch,
            Totals *dots)
{
	const int8_t *codes = task->codes;
	size_t width = task->width, code_half = task->code_bytes / 2;
	size_t ahead = MAX(PREFETCH_BYTES / 2, GROUP_ROWS * row_step(task, layered));

	for (size_t begin = 0; begin < width; begin += NARROW_STEPS / 2 * STEP)
	{
		Sums sums[GROUP_ROWS] = {0};
		for (size_t at = begin; at < MIN(width, begin + NARROW_STEPS / 2 * STEP); at += STEP)
		{
			Bytes first = load(codes + at), second = load(codes + code_half + at);
			for (size_t line = 0; prefetch && line < GROUP_ROWS * STEP; line += CHUNK_BYTES)
				__builtin_prefetch(rows[0] + ahead + byte_offset(task, at, GROUP_ROWS, layered) +
				                   line);
#pragma GCC unroll 8
			for (int r = 0; r < GROUP_ROWS; r++)
			{
				Bytes packed = load(rows[r] + byte_offset(task, at, 1, layered));
				sums[r] = multiply_add(sums[r], low_nibbles(packed), first);
				sums[r] = multiply_add(sums[r], high_nibbles(packed), second);
			}
		}
		add_reduced(dots, sums);
	}
}

/*
 * For many probes a tile is turned on its side, so that each lane of a vector follows one row and
 * no lanes need adding up. A piece is 16 bytes of each row, as four words.
 */
#define PIECE_BYTES 16
#define TURNED_WORDS 8 /* of a piece: four of the lower dimensions, and four of the upper */
#define TILE_VECTORS (VECTOR_TILE_ROWS * sizeof(int32_t) / STEP)
#define TILE_PROBES (8 / TILE_VECTORS)

typedef uint32_t Words __attribute__((vector_size(PIECE_BYTES), may_alias));

typedef union TurnedWord
{
	Words quads[VECTOR_TILE_ROWS / 4];
	Bytes vectors[TILE_VECTORS];
} TurnedWord;

KERNEL void
turn_piece(TurnedWord *turned, const uint8_t *piece, size_t width)
{
	for (size_t quad = 0; quad < VECTOR_TILE_ROWS / 4; quad++, piece += 4 * width)
	{
		Words a = *(const Words *) piece, b = *(const Words *) (piece + width);
		Words c = *(const Words *) (piece + 2 * width), d = *(const Words *) (piece + 3 * width);
		Words ab01 = __builtin_shufflevector(a, b, 0, 4, 1, 5),
			  cd01 = __builtin_shufflevector(c, d, 0, 4, 1, 5);
		Words ab23 = __builtin_shufflevector(a, b, 2, 6, 3, 7),
			  cd23 = __builtin_shufflevector(c, d, 2, 6, 3, 7);
		Words words[] = {__builtin_shufflevector(ab01, cd01, 0, 1, 4, 5),
		                 __builtin_shufflevector(ab01, cd01, 2, 3, 6, 7),
		                 __builtin_shufflevector(ab23, cd23, 0, 1, 4, 5),
		                 __builtin_shufflevector(ab23, cd23, 2, 3, 6, 7)};

		for (int w = 0; w < 4; w++)
		{
			turned[w].quads[quad] = words[w] & 0x0F0F0F0F;
			turned[4 + w].quads[quad] = words[w] >> 4 & 0x0F0F0F0F;
		}
	}
}

/* sums[TILE_PROBES][TILE_VECTORS] */
KERNEL void
add_piece(Sums sums[8], const TurnedWord *turned, const int8_t *const codes[TILE_PROBES], size_t at,
          size_t code_half)
{
#pragma GCC unroll 8
	for (size_t w = 0; w < TURNED_WORDS; w++)
	{
		Bytes probes[TILE_PROBES];
		for (size_t p = 0; p < TILE_PROBES; p++)
			probes[p] = broadcast(codes[p] + w / 4 * code_half + at + w % 4 * sizeof(int32_t));
#pragma GCC unroll 8
		for (size_t v = 0; v < TILE_VECTORS; v++)
		{
			Bytes rows = keep_in_register(turned[w].vectors[v]);
			for (size_t p = 0; p < TILE_PROBES; p++)
				sums[p * TILE_VECTORS + v] =
					multiply_add(sums[p * TILE_VECTORS + v], rows, probes[p]);
		}
	}
}

KERNEL void
tile_dots(const DotTask *task, size_t first, bool layered)
{
	size_t width = task->width, pieces = width / PIECE_BYTES;
	size_t tile_bytes = VECTOR_TILE_ROWS * width, prefetched = 0;
	size_t prefetch_step = round_up(tile_bytes * TILE_PROBES / task->probes, CHUNK_BYTES);
	size_t step = row_step(task, layered);
	const uint8_t *tile = task->plane + first * step;
	TurnedWord turned[pieces * TURNED_WORDS];

	for (size_t piece = 0; piece < pieces; piece++)
		turn_piece(turned + piece * TURNED_WORDS,
		           tile + byte_offset(task, piece * PIECE_BYTES, 1, layered), step);
	for (size_t probe = 0; probe < task->probes; probe += TILE_PROBES)
	{
		const int8_t *codes[TILE_PROBES];
		size_t run = CHUNK_BYTES / PIECE_BYTES;
		Sums totals[8] = {0};

		for (size_t end = MIN(prefetched + prefetch_step, tile_bytes); prefetched < end;
		     prefetched += CHUNK_BYTES)
		{
			size_t at = byte_offset(task, prefetched / VECTOR_TILE_ROWS, VECTOR_TILE_ROWS, layered);

			__builtin_prefetch(tile + VECTOR_TILE_ROWS * step + at);
			__builtin_prefetch(task->next_plane + first * step + at, 0, 2);
		}
		for (size_t p = 0; p < TILE_PROBES; p++)
		{
			size_t index = MIN(probe + p, task->probes - 1);
			codes[p] = task->codes + index * task->code_bytes;
			run = task->chunks_fit[index] ? run : 1;
		}
		for (size_t piece = 0; piece < pieces;)
		{
			Sums sums[8] = {0};
			for (size_t end = MIN(piece + run, pieces); piece < end; piece++)
				add_piece(sums, turned + piece * TURNED_WORDS, codes, piece * PIECE_BYTES,
				          task->code_bytes / 2);
			for (int i = 0; i < 8; i++)
				totals[i] = add_widened(totals[i], sums[i]);
		}
		for (size_t i = 0; i < 8; i++)
			((Sums *) (task->dots + (probe + i / TILE_VECTORS) * DOTS_STRIDE(task->count) +
			           first))[i % TILE_VECTORS] = totals[i];
	}
}

ENTRY __attribute__((noinline)) void
many_probe_dots(const DotTask *task)
{
	for (size_t first = 0; first < task->count; first += VECTOR_TILE_ROWS)
	{
		if (task->layer_step)
			tile_dots(task, first, true);
		else
			tile_dots(task, first, false);
	}
}

KERNEL void
prefetch_listed(const DotTask *task, size_t place, bool layered)
{
	for (size_t at = 0; at < task->width; at += CHUNK_BYTES)
		__builtin_prefetch(task->plane + task->rows[place] * row_step(task, layered) +
		                   byte_offset(task, at, 1, layered));
}

KERNEL void
one_probe_dots(const DotTask *task, bool layered, bool listed)
{
	/* Listed rows are scattered, and are fetched as far ahead as consecutive ones. */
	size_t ahead = round_up(PREFETCH_BYTES / task->width + 1, GROUP_ROWS);

	/* Memory serves two streams faster than one, so the halves of a lone plane take turns. */
	bool in_halves = !listed && row_step(task, layered) == task->width;

	for (size_t r = 0; listed && r < MIN(ahead, task->count); r++)
		prefetch_listed(task, r, layered);
	for (size_t turn = 0; turn * GROUP_ROWS < task->count; turn++)
	{
		size_t group =
			in_halves ? turn / 2 * GROUP_ROWS + turn % 2 * task->count / 2 : turn * GROUP_ROWS;
		const uint8_t *rows[GROUP_ROWS];
		Totals dots = {0};

		for (size_t r = 0; r < GROUP_ROWS; r++)
			rows[r] = task->plane +
			          (listed ? task->rows[group + r] : group + r) * row_step(task, layered);
		for (size_t r = group + ahead; listed && r < MIN(group + ahead + GROUP_ROWS, task->count);
		     r++)
			prefetch_listed(task, r, layered);
		nibble_dots(task, rows, layered, !listed, &dots);
		*(Totals *) (task->dots + group) = dots;
	}
}

ENTRY void
compute_dots(const DotTask *shared)
{
	const DotTask task = *shared; /* which the stores to its dots cannot change */

	if (task.probes > 1)
		many_probe_dots(shared);
	else if (task.layer_step && task.rows)
		one_probe_dots(&task, true, true);
	else if (task.layer_step)
		one_probe_dots(&task, true, false);
	else if (task.rows)
		one_probe_dots(&task, false, true);
	else
		one_probe_dots(&task, false, false);
}

KERNEL void
read_terms_for(Metric metric, const RowScale *restrict scales, const float *restrict norms,
               size_t count, BlockTerms *restrict terms)
{
	for (size_t i = 0; i < count; i++)
	{
		/* Read as two words, which vectorises; a mix of widths does not. */
		typedef uint32_t __attribute__((may_alias)) Word;
		uint32_t both = ((const Word *) scales)[2 * i + 1];
		bool little = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__;
		RowScale stored = {scales[i].centred_norm, little ? both : both >> 16,
		                   little ? both >> 16 : both};
		RowTerms row = row_terms(metric, stored, metric == METRIC_COSINE ? 0 : norms[i]);
		terms->base[i] = row.base;
		terms->scale[i] = row.scale;
		terms->centred_norm[i] = row.centred_norm;
		terms->loss[i] = row.loss;
		terms->norm[i] = row.norm;
		terms->weight[i] = row.weight;
	}
}

ENTRY void
read_terms(Metric metric, const RowScale *scales, const float *norms, size_t count,
           BlockTerms *terms)
{
	terms->metric = metric;
	if (metric == METRIC_COSINE)
		read_terms_for(METRIC_COSINE, scales, norms, count, terms);
	else if (metric == METRIC_L2)
		read_terms_for(METRIC_L2, scales, norms, count, terms);
	else
		read_terms_for(METRIC_IP, scales, norms, count, terms);
}

KERNEL void
pruning_keys(bool cosine, const BlockTerms *terms, const int32_t *dots, size_t count,
             ProbeTerms probe, float *restrict keys)
{
	for (size_t i = 0; i < count; i++)
	{
		RowTerms row = block_row_terms(terms, i);
		keys[i] = pruning_key(cosine, &probe, &row, (float) (dots[i] + probe.bias));
	}
}

ENTRY size_t
select_rows(const BlockTerms *terms, const int32_t *dots, size_t count, const ProbeTerms *probe,
            float threshold, uint16_t *rows)
{
	float keys[BLOCK_ROWS];
	size_t selected = 0;

	if (terms->metric == METRIC_COSINE)
		pruning_keys(true, terms, dots, count, *probe, keys);
	else
		pruning_keys(false, terms, dots, count, *probe, keys);
	for (size_t i = 0; i < count; i += 64)
	{
		uint64_t second = i + 32 < count ? mask_within(keys + i + 32, threshold) : 0;
		uint64_t mask = second << 32 | mask_within(keys + i, threshold);
		uint16_t *next = rows + selected;

		/* Four at a time, needed or not: a branch for each would be mispredicted. */
		selected += __builtin_popcountll(mask);
		do
		{
#pragma GCC unroll 4
			for (int n = 0; n < 4; n++, mask &= mask - 1)
				*next++ = i + __builtin_ctzll(mask | 1ull << 63);
		} while (mask);
	}
	return selected;
}

ENTRY size_t
select_hashes(const uint64_t *hashes, size_t count, uint64_t probe, int threshold, uint16_t *rows)
{
	size_t selected = 0;
	for (size_t line = 0; line < count; line += 8)
	{
		__builtin_prefetch((const char *) (hashes + line) + PREFETCH_BYTES);
#pragma GCC unroll 8
		for (size_t i = 0; i < 8; i++)
			if (__builtin_expect(__builtin_popcountll(hashes[line + i] ^ probe) <= threshold, 0))
				rows[selected++] = line + i;
	}
	return selected;
}
