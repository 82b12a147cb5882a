/* Keeps the models that a backend used last detoasted. */
#include "postgres.h"

#include "access/detoast.h"
#include "utils/datum.h"
#include "utils/memutils.h"

#include "compat.h"
#include "image/model.h"

#define KEPT_MODELS 4         /* enough for a query that compares a few */
#define KEPT_BYTES (64 << 20) /* besides the model loaded last */

typedef struct KeptModel
{
	struct varlena *stored; /* the TOAST pointer, or the compressed value */
	Eigenmodel *model;
} KeptModel;

static KeptModel kept[KEPT_MODELS]; /* the last used first */
static int kept_count;

#define HEADER_BYTES (sizeof(Eigenmodel) - VARHDRSZ)

Eigenmodel
model_header(Datum datum)
{
	struct varlena *slice = PG_DETOAST_DATUM_SLICE(datum, 0, HEADER_BYTES);
	Eigenmodel header;

	Assert(VARSIZE(slice) == sizeof header);
	memcpy(&header, slice, sizeof header);
	pfree(slice);
	return header;
}

bool
model_has_header(Datum datum, const Eigenmodel *header)
{
	Eigenmodel found = model_header(datum);

	return memcmp(VARDATA(&found), VARDATA(header), HEADER_BYTES) == 0;
}

/* A TOAST pointer can come to name another value, as after TRUNCATE, so the header is read too. */
static bool
is_kept_as(const KeptModel *candidate, Datum datum)
{
	return datumIsEqual(PointerGetDatum(candidate->stored), datum, false, -1) &&
	       model_has_header(datum, candidate->model);
}

static void
forget_last_model(void)
{
	MemoryContextDelete(GetMemoryChunkContext(kept[--kept_count].model));
}

/* Its context goes with the caller's if detoasting fails, and otherwise outlives it. */
static KeptModel
load_model(struct varlena *stored)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "facevec eigenmodel", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	KeptModel loaded = {memcpy(palloc(VARSIZE_ANY(stored)), stored, VARSIZE_ANY(stored)),
	                    (Eigenmodel *) detoast_attr(stored)};

	MemoryContextSwitchTo(caller);
	MemoryContextSetParent(context, TopMemoryContext);
	return loaded;
}

/* Kept across statements: reading a model takes ten times as long as projecting one image. */
const Eigenmodel *
model_from_datum(Datum datum)
{
	struct varlena *stored = (struct varlena *) DatumGetPointer(datum);
	int place = 0;

	if (!VARATT_IS_EXTERNAL_ONDISK(stored) && !VARATT_IS_COMPRESSED(stored))
		return (Eigenmodel *) PG_DETOAST_DATUM(datum);

	while (place < kept_count && !is_kept_as(&kept[place], datum))
		place++;
	if (place == kept_count)
	{
		Size bytes = 0;

		for (place = 0; place < Min(kept_count, KEPT_MODELS - 1); place++)
			if ((bytes += VARSIZE(kept[place].model)) > KEPT_BYTES)
				break;
		while (kept_count > place)
			forget_last_model();
		kept[place] = load_model(stored);
		kept_count++;
	}

	KeptModel found = kept[place];

	memmove(kept + 1, kept, place * sizeof *kept);
	kept[0] = found;
	return found.model;
}
