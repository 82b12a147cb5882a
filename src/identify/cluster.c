/*
 * face_cluster: DBSCAN in one pass over the join's pairs.
 *
 * A face with min_faces faces within the threshold, itself included, is a core. Cores that match
 * share a cluster. Any other face joins the cluster of the nearest core that it matches, ties by
 * key, so the result does not depend on the order of the pairs.
 *
 * A pair of two cores is merged and forgotten. Any other pair waits in a file until all counts are
 * known; it raised the count of a face that was below min_faces, so few such pairs exist.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "storage/buffile.h"
#include "utils/memutils.h"

#include "identify/join.h"
#include "identify/result.h"
#include "identify/sorter.h"

enum
{
	ARG_MIN_FACES = 2,
	ARG_OPTIONS,
};

/* Faces are numbered in order of key. */
typedef struct Face
{
	uint32 neighbours; /* itself included */
	uint32 parent;     /* of a core: towards its tree's root; of another face: its nearest core */
	uint32 cluster;    /* of a root, from 1, once its first face has been returned */
	double core_distance;
} Face;

typedef struct Serial
{
	uint64 serial;
	uint32 face;
} Serial;

typedef struct Edge
{
	uint32 a;
	uint32 b;
	double distance;
} Edge;

typedef struct Clustering
{
	SelfJoin *join;
	uint32 min_faces;
	Sorter *by_key; /* the last column is the serial, or NO_DISTANCE */
	uint32 count;
	Face *faces;
	Serial *serials; /* sorted */
	BufFile *waiting;
} Clustering;

#define ST_SORT sort_serials
#define ST_ELEMENT_TYPE Serial
#define ST_COMPARE(a, b) (((a)->serial > (b)->serial) - ((a)->serial < (b)->serial))
#define ST_CHECK_FOR_INTERRUPTS
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

#include "privacy.h"

/* In place of the serial of a row that matches nothing, not even itself. */
#define NO_DISTANCE PG_UINT64_MAX

static bool
keep_row(const Row *row, void *argument)
{
	Clustering *clustering = argument;
	const SelfJoin *join = clustering->join;
	bool comparable =
		row->value && value_has_distance(join->metric, row->value, join->target->spec.shape);

	if (clustering->count++ == PG_INT32_MAX)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
		        errmsg("cannot cluster more than %d rows", PG_INT32_MAX));
	sorter_fill(clustering->by_key, row->outputs, join->target->key_count);
	sorter_add(clustering->by_key,
	           UInt64GetDatum(comparable ? row_serial(row->heap, row->root) : NO_DISTANCE));
	return true;
}

static void
number_faces(void *argument)
{
	Clustering *clustering = argument;
	size_t count = clustering->count;

	clustering->faces = MemoryContextAllocHuge(CurrentMemoryContext, count * sizeof(Face));
	clustering->serials = MemoryContextAllocHuge(CurrentMemoryContext, count * sizeof(Serial));
	sorter_rewind(clustering->by_key);
	for (uint32 i = 0; i < count; i++)
	{
		const NullableDatum *row = sorter_next(clustering->by_key);
		uint64 serial = DatumGetUInt64(row[clustering->join->target->key_count].value);

		clustering->faces[i] = (Face){serial != NO_DISTANCE, i, 0, INFINITY};
		clustering->serials[i] = (Serial){serial, i};
	}
	sort_serials(clustering->serials, count);
}

static uint32
face_number(const Clustering *clustering, const Row *row)
{
	uint64 serial = row_serial(row->heap, row->root);
	uint32 low = 0;

	for (uint32 count = clustering->count; count > 1; count -= count / 2)
		if (clustering->serials[low + count / 2].serial <= serial)
			low += count / 2;
	return clustering->serials[low].face;
}

static bool
is_core(const Clustering *clustering, uint32 face)
{
	return clustering->faces[face].neighbours >= clustering->min_faces;
}

static uint32
find_root(Face *faces, uint32 face)
{
	while (faces[face].parent != face)
		face = faces[face].parent = faces[faces[face].parent].parent;
	return face;
}

static void
offer_core(Face *face, uint32 core, double distance)
{
	if (distance < face->core_distance || (distance == face->core_distance && core < face->parent))
	{
		face->parent = core;
		face->core_distance = distance;
	}
}

static void
link_faces(Clustering *clustering, Edge edge)
{
	Face *faces = clustering->faces;

	if (is_core(clustering, edge.a) && is_core(clustering, edge.b))
	{
		uint32 a = find_root(faces, edge.a), b = find_root(faces, edge.b);

		faces[Max(a, b)].parent = Min(a, b);
	}
	else if (is_core(clustering, edge.a))
		offer_core(&faces[edge.b], edge.a, edge.distance);
	else if (is_core(clustering, edge.b))
		offer_core(&faces[edge.a], edge.b, edge.distance);
}

static void
count_pair(const Row *a, const Row *b, double distance, void *argument)
{
	Clustering *clustering = argument;
	Edge edge = {face_number(clustering, a), face_number(clustering, b), distance};

	clustering->faces[edge.a].neighbours++;
	clustering->faces[edge.b].neighbours++;
	if (is_core(clustering, edge.a) && is_core(clustering, edge.b))
		link_faces(clustering, edge);
	else
		BufFileWrite(clustering->waiting, &edge, sizeof edge);
}

static void
link_waiting(Clustering *clustering)
{
	Edge edge;

	if (BufFileSeek(clustering->waiting, 0, 0, SEEK_SET) != 0)
		ereport(ERROR, errcode_for_file_access(), errmsg("could not rewind a temporary file"));
	while (BufFileRead(clustering->waiting, &edge, sizeof edge) == sizeof edge)
	{
		CHECK_FOR_INTERRUPTS();
		link_faces(clustering, edge);
	}
}

static void
return_faces(FunctionCallInfo fcinfo, Clustering *clustering)
{
	SelfJoin *join = clustering->join;
	uint32 clusters = 0;

	sorter_rewind(clustering->by_key);
	for (uint32 i = 0; i < clustering->count; i++)
	{
		const NullableDatum *key = sorter_next(clustering->by_key);
		uint32 root = find_root(clustering->faces, i);
		Face *tree = &clustering->faces[root];
		MemoryContext caller = MemoryContextSwitchTo(join->pair_context);

		if (is_core(clustering, root) && tree->cluster == 0)
			tree->cluster = ++clusters;
		RETURN_ROW(fcinfo, key_id(join->target, key), key_text(join->target, key),
		           {Int64GetDatum(tree->cluster), tree->cluster == 0},
		           {BoolGetDatum(is_core(clustering, i))});
		MemoryContextSwitchTo(caller);
		MemoryContextReset(join->pair_context);
	}
}

SQL_FUNCTION(face_cluster)
{
	if (PG_ARGISNULL(ARG_MIN_FACES) || PG_GETARG_INT64(ARG_MIN_FACES) < 1)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		        errmsg("min_faces must be at least 1"),
		        errhint("It counts the face itself: 2 puts every face with a match in a cluster."));

	SelfJoin *join = join_open(fcinfo, ARG_OPTIONS, TASK_CLUSTER);
	Clustering clustering = {
		.join = join,
		.min_faces = Min(PG_GETARG_INT64(ARG_MIN_FACES), PG_UINT32_MAX),
		.by_key = sorter_begin(join->target, 0, join->target->key_count, 1, INT8OID),
		.waiting = BufFileCreateTemp(false),
	};

	InitMaterializedSRF(fcinfo, 0);
	join->visit_row = keep_row;
	join->rows_done = number_faces;
	join->visit_pair = count_pair;
	join->argument = &clustering;
	join_run(join);
	link_waiting(&clustering);
	return_faces(fcinfo, &clustering);

	BufFileClose(clustering.waiting);
	sorter_end(clustering.by_key);
	join_close(join);
	return (Datum) 0;
}
