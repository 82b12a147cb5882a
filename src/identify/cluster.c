/*
 * face_cluster: DBSCAN over the join's pairs, under the user's constraints.
 *
 * A face with min_faces faces within the threshold, itself included, is a core. Cores and named
 * faces are anchors. Matching anchors are joined, and then each other face joins an anchor that it
 * matches. Both go by distance and then by keys, and pass over what a constraint forbids.
 *
 * Without constraints the order of the first step does not matter, so a pair of two cores is joined
 * at once. Any other pair raised the count of a face that was below min_faces, so few have to wait.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/memutils.h"

#include "identify/constraints.h"
#include "identify/join_arguments.h"
#include "join/progress.h"
#include "join/result.h"
#include "join/row_numbers.h"
#include "privacy.h"

enum
{
	ARG_MIN_FACES = 2,
	ARG_METRIC,
	ARG_LABEL = ARG_METRIC + OPTION_COUNT,
	ARG_APART,
	ARG_DISTINCT_IN,
};

/* Faces are numbered in order of key. */
typedef struct ClusterFace
{
	uint32 neighbours; /* itself included */
	uint32 cluster;    /* of a root, from 1, once its first face has been returned */
	bool is_named;
	bool is_attached; /* to an anchor */
} ClusterFace;

typedef struct Clustering
{
	Target *target;
	uint32 min_faces;
	Constraints *constraints;

	Sorter *by_key; /* the last column is the row's arrival */
	uint32 count;
	ClusterFace *faces;
	Forest *forest;

	RowNumbers numbers; /* of the faces that have a distance */

	Sorter *waiting; /* pairs: sortable_distance(), then the lower face above the higher */
} Clustering;

/* Until number_faces(), the rows are numbered by arrival. */
static void
read_rows(Clustering *clustering, FaceJoin *join)
{
	for (const ListedRow *row; (row = join_next_row(join)); clustering->count++)
	{
		check_row_count(clustering->count);
		sorter_fill(clustering->by_key, row->outputs, clustering->target->key_count);
		sorter_add(clustering->by_key, UInt32GetDatum(clustering->count));
		if (clustering->constraints)
			constraints_add_row(clustering->constraints, row->outputs, clustering->count);
		if (row->has_distance)
			row_numbers_add(&clustering->numbers, row->serial, clustering->count);
	}
}

static void
number_faces(Clustering *clustering)
{
	uint32 count = clustering->count;
	uint32 *face_of_arrival = MemoryContextAllocHuge(CurrentMemoryContext, count * sizeof(uint32));

	clustering->faces =
		palloc_extended(count * sizeof(ClusterFace), MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
	clustering->forest = forest_create(count);
	sorter_rewind(clustering->by_key);
	for (uint32 face = 0; face < count; face++)
	{
		Datum arrival = sorter_next(clustering->by_key)[clustering->target->key_count].value;

		face_of_arrival[DatumGetUInt32(arrival)] = face;
	}
	for (uint32 i = 0; i < clustering->numbers.count; i++)
	{
		NumberedRow *row = &clustering->numbers.rows[i];

		row->number = face_of_arrival[row->number];
		clustering->faces[row->number].neighbours = 1;
	}
	row_numbers_sort(&clustering->numbers);
	if (clustering->constraints)
	{
		constraints_apply(clustering->constraints, clustering->forest, clustering->by_key,
		                  face_of_arrival);
		for (uint32 face = 0; face < count; face++)
			clustering->faces[face].is_named = forest_label(clustering->forest, face) != 0;
	}
	pfree(face_of_arrival);
}

static bool
is_core(const Clustering *clustering, uint32 face)
{
	return clustering->faces[face].neighbours >= clustering->min_faces;
}

static bool
is_anchor(const Clustering *clustering, uint32 face)
{
	return is_core(clustering, face) || clustering->faces[face].is_named;
}

/* A bigint in the same order, for which the server has a faster sort. */
static Datum
sortable_distance(double distance)
{
	int64 bits;

	memcpy(&bits, &distance, sizeof bits);
	return Int64GetDatum(bits < 0 ? bits ^ PG_INT64_MAX : bits);
}

static void
count_pair(Clustering *clustering, const Pair *pair)
{
	uint32 a = row_number(&clustering->numbers, &pair->a),
		   b = row_number(&clustering->numbers, &pair->b);

	clustering->faces[a].neighbours++;
	clustering->faces[b].neighbours++;
	if (!clustering->constraints && is_core(clustering, a) && is_core(clustering, b))
		(void) forest_join(clustering->forest, a, b, &(Exclusion){0});
	else
	{
		sorter_fill(clustering->waiting, &(NullableDatum){sortable_distance(pair->distance)}, 1);
		sorter_add(clustering->waiting, UInt64GetDatum((uint64) Min(a, b) << 32 | Max(a, b)));
	}
}

/* Takes the waiting pairs that have this many anchors. Returns whether any has fewer. */
static bool
join_waiting(Clustering *clustering, int anchors)
{
	bool has_fewer = false;

	sorter_rewind(clustering->waiting);
	for (const NullableDatum *row; (row = sorter_next(clustering->waiting));)
	{
		uint64 both = DatumGetUInt64(row[1].value);
		uint32 a = (uint32) (both >> 32), b = (uint32) both;
		int own = is_anchor(clustering, a) + is_anchor(clustering, b);
		ClusterFace *border = &clustering->faces[is_anchor(clustering, a) ? b : a];

		has_fewer |= own < anchors;
		if (own == anchors && !border->is_attached)
			border->is_attached =
				forest_join(clustering->forest, a, b, &(Exclusion){0}) && anchors == 1;
	}
	return has_fewer;
}

static void
return_faces(FunctionCallInfo fcinfo, Clustering *clustering)
{
	MemoryContext per_row = create_row_context();
	uint32 clusters = 0;

	InitMaterializedSRF(fcinfo, 0);
	sorter_rewind(clustering->by_key);
	for (uint32 face = 0; face < clustering->count; face++)
	{
		const NullableDatum *key = sorter_next(clustering->by_key);
		ClusterFace *root = &clustering->faces[forest_root(clustering->forest, face)];
		uint32 label = forest_label(clustering->forest, face);
		MemoryContext caller = MemoryContextSwitchTo(per_row);

		if (root->cluster == 0 &&
		    (is_anchor(clustering, face) || clustering->faces[face].is_attached))
			root->cluster = ++clusters;
		RETURN_ROW(fcinfo, key_id(clustering->target, key), key_text(clustering->target, key),
		           {Int64GetDatum(root->cluster), root->cluster == 0},
		           {BoolGetDatum(is_core(clustering, face))},
		           {label ? constraints_label(clustering->constraints, label) : 0, !label});
		MemoryContextSwitchTo(caller);
		MemoryContextReset(per_row);
	}
}

SQL_FUNCTION(face_cluster)
{
	if (PG_ARGISNULL(ARG_MIN_FACES) || PG_GETARG_INT64(ARG_MIN_FACES) < 1)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		        errmsg("min_faces must be at least 1"),
		        errhint("It counts the face itself: 2 puts every face with a match in a cluster."));

	Gallery gallery = gallery_open(fcinfo, ARG_METRIC, true);
	JoinRequest request = join_arguments(fcinfo, ARG_METRIC, &gallery);
	Target *target = gallery.target;
	Oid apart = has_argument(fcinfo, ARG_APART) ? PG_GETARG_OID(ARG_APART) : InvalidOid;
	Clustering clustering = {
		.target = target,
		.min_faces = Min(PG_GETARG_INT64(ARG_MIN_FACES), PG_UINT32_MAX),
		.constraints = constraints_begin(target, request.a.within, optional_text(fcinfo, ARG_LABEL),
	                                     apart, optional_text(fcinfo, ARG_DISTINCT_IN)),
		.by_key = sorter_begin(maintenance_work_mem, true),
		.waiting = sorter_begin(maintenance_work_mem, true),
	};

	gallery_prepare(&gallery, NULL);
	sorter_declare_outputs(clustering.by_key, &target->spec, 0, target->key_count);
	sorter_declare(clustering.by_key, INT4OID);
	sorter_declare(clustering.waiting, INT8OID);
	sorter_declare(clustering.waiting, INT8OID);

	OuterProgress outer = progress_begin(ACTIVITY_CLUSTER, RelationGetRelid(target->spec.relation));
	FaceJoin *join = join_begin(&request);

	read_rows(&clustering, join);
	number_faces(&clustering);
	for (const Pair *pair; (pair = join_next(join));)
		count_pair(&clustering, pair);
	join_end(join);

	progress_returning();
	if (join_waiting(&clustering, 2))
		(void) join_waiting(&clustering, 1);
	sorter_end(clustering.waiting);
	return_faces(fcinfo, &clustering);
	sorter_end(clustering.by_key);
	progress_end(&outer);
	target_close(target);
	return (Datum) 0;
}
