/*
 * Rows arrive in exact order and wait in a queue by their rounded distance. The first leaves once
 * every row whose exact distance could round to less has arrived.
 */
#include "postgres.h"

#include <float.h>
#include <math.h>

#include "lib/pairingheap.h"
#include "utils/float.h"
#include "utils/memutils.h"

#include "compat.h"
#include "index/rounded.h"
#include "heap/rows.h"
#include "common/distance.h"
#include "type/facevec.h"

/* Asked for beyond the demand, so that looking past the last row seldom needs another pass. */
#define SPARE_ROWS 8

typedef struct Waiting
{
	pairingheap_node node;
	double distance;
	RowId root;
} Waiting;

struct RoundedOrder
{
	Search *search;
	ScanSpec *spec;
	ScanKey order;
	Facevec *probe;
	Facevec *row;       /* the operator's other argument */
	double longest_row; /* squared, among those seen */
	pairingheap *queue;
};

/* The largest exact distance that float32 sums can turn into `distance`, unless they overflow. */
static double
exact_ceiling(const RoundedOrder *rounded, double distance)
{
	const Facevec *probe = rounded->probe;
	double error = (probe->dims + 4) * FLT_EPSILON; /* twice that of a sum in any order */

	if (isnan(distance))
		return INFINITY;
	if (rounded->order->sk_strategy == METRIC_COSINE)
		return distance + 2 * error;
	if (rounded->order->sk_strategy == METRIC_L2)
		return distance + fabs(distance) * error + sqrt(probe->dims * FLT_MIN);
	/* An inner product's error grows with the row's length, and unseen rows may be longer. */
	return distance + probe->dims * FLT_MIN +
	       error * sqrt(rounded->longest_row * face_dot(probe->values, probe->values, probe->dims));
}

static int
nearer_first(const pairingheap_node *a, const pairingheap_node *b, void *argument)
{
	return float8_cmp_internal(((const Waiting *) b)->distance, ((const Waiting *) a)->distance);
}

RoundedOrder *
rounded_start(Search *search, ScanSpec *spec, ScanKey order, uint64 wanted, double max_distance)
{
	RoundedOrder *rounded = palloc(sizeof(RoundedOrder));

	*rounded = (RoundedOrder){
		.search = search,
		.spec = spec,
		.order = order,
		.probe = (Facevec *) PG_DETOAST_DATUM_COPY(order->sk_argument),
		.row = facevec_new(spec->shape.dims),
		.queue = pairingheap_allocate(nearer_first, NULL),
	};
	if (order->sk_strategy == METRIC_IP || isinf(max_distance))
		max_distance = INFINITY;
	else
		max_distance = exact_ceiling(rounded, max_distance);
	search_start(search, rounded->probe->values, 1, wanted + SPARE_ROWS, max_distance);
	search_next_probe(search);
	return rounded;
}

static void
enqueue(RoundedOrder *rounded, const Row *row)
{
	int dims = rounded->row->dims;
	Waiting *waiting = MemoryContextAlloc(GetMemoryChunkContext(rounded), sizeof(Waiting));

	memcpy(rounded->row->values, row->value, dims * sizeof(float));
	rounded->longest_row = fmax(rounded->longest_row, face_dot(row->value, row->value, dims));
	waiting->root = row->root;
	waiting->distance = DatumGetFloat8(FunctionCall2(
		&rounded->order->sk_func, PointerGetDatum(rounded->row), PointerGetDatum(rounded->probe)));
	pairingheap_add(rounded->queue, &waiting->node);
}

static double
first_ceiling(const RoundedOrder *rounded)
{
	if (pairingheap_is_empty(rounded->queue))
		return INFINITY;
	return exact_ceiling(rounded, ((Waiting *) pairingheap_first(rounded->queue))->distance);
}

bool
rounded_next(RoundedOrder *rounded, RowId *root)
{
	Match *match;

	while ((match = search_next(rounded->search, first_ceiling(rounded))))
	{
		RowCursor *cursor = rows_open_roots(rounded->spec, match->heap, &match->root, 1);

		enqueue(rounded, rows_next(cursor));
		rows_close(cursor);
	}
	if (pairingheap_is_empty(rounded->queue))
		return false;

	Waiting *first = (Waiting *) pairingheap_remove_first(rounded->queue);

	*root = first->root;
	pfree(first);
	return true;
}
