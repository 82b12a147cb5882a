/* face_project: images to their coordinates in a model, one, an array or a column at a time. */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/memutils.h"

#include "compat.h"
#include "image/imaging_job.h"
#include "image/model.h"
#include "image/photo_list.h"
#include "image/photo_workers.h"
#include "privacy.h"
#include "settings.h"
#include "type/facevec.h"

/* One core's microseconds from which a batch gains by a running service, and by starting one. */
#define WORTH_SENDING_US 1.5e4
#define WORTH_STARTING_US 1.5e6
/* Where reading takes this many times as long as projecting, the service would only be held up. */
#define READING_DOMINATES 4

typedef struct Projection
{
	const Eigenmodel *model;
	const Photo *photos;
	int count;
	int64_t *sums;
	bool abandoned;
} Projection;

/* The state of face_project_agg. */
typedef struct ProjectedColumn
{
	MemoryContext context;
	Datum model;
	Eigenmodel header;
	PhotoList waiting;
	Size waiting_bytes;
	Datum *vectors; /* 0 for a NULL or waiting photo */
	int count;
	int capacity;
} ProjectedColumn;

static Size
sums_bytes(const Eigenmodel *model)
{
	return model->components * sizeof(int64_t);
}

static Datum
coordinates(const Eigenmodel *model, const int64_t *sums)
{
	const Component *components = model_components(model);
	Facevec *vector = facevec_new(model->components);

	for (int c = 0; c < model->components; c++)
		vector->values[c] = ((double) sums[c] - components[c].offset) * components[c].scale;
	return PointerGetDatum(vector);
}

SQL_FUNCTION(face_project)
{
	const Eigenmodel *model = model_from_datum(PG_GETARG_DATUM(0));
	int64_t *sums = palloc(sums_bytes(model));
	MemoryContext caller = photo_begin();
	Image image = fit_to_frame(photo_decode(PG_GETARG_DATUM(1)), model_frame(model));

	basis_products(model_basis(model), image.pixels, 1, sums);
	photo_end(caller);
	return coordinates(model, sums);
}

static Reply
project_in_service(Placement placement, void *argument)
{
	Projection *projection = argument;
	Basis basis = model_basis(projection->model);
	PhotoTask task = {TASK_SEND, model_frame(projection->model), sums_bytes(projection->model),
	                  .job = new_job_number()};
	ProjectRequest *request = imaging_buffer(sizeof *request + basis_bytes(basis));

	*request =
		(ProjectRequest){task.job, placement, projection->count, basis.pixels, basis.components};
	for (Size c = 0; c < basis.components; c++)
	{
		CHECK_FOR_INTERRUPTS();
		memcpy((int16 *) (request + 1) + c * basis.pixels, basis.weights + c * basis.pixels,
		       basis.pixels * sizeof(int16));
	}

	Reply reply = imaging_call(OP_PROJECT, sizeof *request + basis_bytes(basis));

	if (reply.status == STATUS_SUCCESS)
		reply = run_photo_task(&task, projection->photos, projection->count, projection->sums);
	projection->abandoned = reply.status == STATUS_NEEDS_DECODER;
	if (projection->abandoned)
		return abandon_imaging_job();
	return reply.status == STATUS_SUCCESS ? imaging_call(OP_FINISH, 0) : reply;
}

/* Returns whether the service has computed the sums. */
static bool
try_service(Projection *projection)
{
	double projecting = projecting_microseconds(model_basis(projection->model), projection->count);
	ServiceNeed need = device_setting != DEVICE_AUTO     ? REQUIRED
	                   : projecting >= WORTH_STARTING_US ? IF_POSSIBLE
	                                                     : IF_RUNNING;

	if (device_setting == DEVICE_OFF)
		return false;
	if (need != REQUIRED &&
	    (projecting < WORTH_SENDING_US ||
	     reading_microseconds(projection->photos, projection->count,
	                          model_frame(projection->model)) > READING_DOMINATES * projecting))
		return false;
	return run_imaging_job(project_in_service, projection, need) && !projection->abandoned;
}

/* Sets vectors[photo.index] for each photo, allocated in `context`. */
static void
project_photos(const Eigenmodel *model, PhotoList photos, Datum *vectors, MemoryContext context)
{
	PhotoTask here = {TASK_PROJECT, model_frame(model), sums_bytes(model), model_basis(model)};
	/* Each job sends the weights, so a large model gets large jobs. */
	int most = (int) (Max(WAVE_BYTES, basis_bytes(here.basis)) / here.result_bytes);
	int64_t *sums = palloc(Min(most, photos.count) * here.result_bytes);

	for (int first = 0; first < photos.count; first += most)
	{
		Projection projection = {model, photos.items + first, Min(most, photos.count - first),
		                         sums};

		if (!try_service(&projection))
			run_photo_task(&here, projection.photos, projection.count, sums);

		MemoryContext caller = MemoryContextSwitchTo(context);

		for (Size i = 0; i < projection.count; i++)
		{
			CHECK_FOR_INTERRUPTS();
			vectors[projection.photos[i].index] = coordinates(model, sums + i * model->components);
		}
		MemoryContextSwitchTo(caller);
	}
	pfree(sums);
}

static void
check_result_size(const Eigenmodel *model, Size vectors)
{
	if (vectors > MaxArraySize || !AllocSizeIsValid(vectors * FACEVEC_SIZE(model->components)))
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
		                errmsg("%zu vectors of %d components do not fit in an array", vectors,
		                       model->components),
		                errhint("Project fewer images at a time.")));
}

SQL_FUNCTION(face_project_array)
{
	const Eigenmodel *model = model_from_datum(PG_GETARG_DATUM(0));
	PhotoArray array = photo_array_open(PG_GETARG_DATUM(1));
	Datum *vectors = palloc0(array.length * sizeof *vectors);

	check_result_size(model, array.photos.count);
	project_photos(model, array.photos, vectors, CurrentMemoryContext);
	return photo_array_result(fcinfo, &array, vectors);
}

static void
project_waiting(ProjectedColumn *column)
{
	project_photos(model_from_datum(column->model), column->waiting, column->vectors,
	               column->context);
	photo_list_clear(&column->waiting);
	column->waiting_bytes = 0;
}

/* Reading a stored model's header would take longer than the rest of a row's work. */
static bool
is_same_model(const ProjectedColumn *column, Datum model)
{
	return (VARATT_IS_EXTERNAL_ONDISK(DatumGetPointer(model)) &&
	        datumIsEqual(model, column->model, false, -1)) ||
	       model_has_header(model, &column->header);
}

/* (state, model, photo) */
SQL_FUNCTION(face_project_collect)
{
	MemoryContext aggregate;

	if (!AggCheckCallContext(fcinfo, &aggregate))
		elog(ERROR, "face_project_collect called outside an aggregate");
	if (PG_ARGISNULL(1))
		ereport(ERROR, (errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
		                errmsg("only the photo of face_project_agg() may be NULL")));

	ProjectedColumn *column = PG_ARGISNULL(0) ? NULL : (ProjectedColumn *) PG_GETARG_POINTER(0);

	if (!column)
	{
		column = MemoryContextAlloc(aggregate, sizeof *column);
		*column = (ProjectedColumn){aggregate, keep_value(PG_GETARG_DATUM(1), aggregate),
		                            .header = model_header(PG_GETARG_DATUM(1))};
	}
	else if (!is_same_model(column, PG_GETARG_DATUM(1)))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		                errmsg("only the photo of face_project_agg() may differ from row to row")));

	check_result_size(&column->header, column->count + 1);
	column->vectors =
		make_room(column->vectors, column->count, &column->capacity, sizeof(Datum), aggregate);
	column->vectors[column->count++] = 0;
	if (!PG_ARGISNULL(2))
	{
		Photo photo = {keep_value(PG_GETARG_DATUM(2), aggregate), column->count - 1};

		photo_list_add(&column->waiting, photo, aggregate);
		column->waiting_bytes += sizeof photo + VARSIZE_ANY(DatumGetPointer(photo.value));
		if (column->waiting_bytes >= WAVE_BYTES)
			project_waiting(column);
	}
	PG_RETURN_POINTER(column);
}

SQL_FUNCTION(face_project_finish)
{
	ProjectedColumn *column = (ProjectedColumn *) PG_GETARG_POINTER(0);
	bool *nulls = palloc(column->count * sizeof *nulls);
	int first_subscript = 1;

	project_waiting(column);
	for (int i = 0; i < column->count; i++)
		nulls[i] = !column->vectors[i];
	return array_result(fcinfo, column->vectors, nulls, 1, &column->count, &first_subscript);
}
