/* What a model holds, for people to look at: its pictures, spectrum and size. */
#include "postgres.h"

#include <math.h>

#include "access/htup_details.h"
#include "funcapi.h"
#include "miscadmin.h"

#include "compat.h"
#include "image/model.h"
#include "image/photo.h"
#include "privacy.h"
#include "type/facevec.h"

/* The picture of base + the sum of factors[c] * weights[c]. No base means middle grey. */
static Datum
draw(const Eigenmodel *model, const float *base, const double *factors)
{
	MemoryContext caller = photo_begin();
	Basis basis = model_basis(model);
	double *sums = palloc(basis.pixels * sizeof *sums);
	uint8 *pixels = palloc(basis.pixels);

	for (int p = 0; p < basis.pixels; p++)
		sums[p] = base ? base[p] : UINT8_MAX / 2.0;
	for (Size c = 0; c < basis.components; c++)
	{
		CHECK_FOR_INTERRUPTS();
		for (int p = 0; factors[c] != 0 && p < basis.pixels; p++)
			sums[p] += factors[c] * basis.weights[c * basis.pixels + p];
	}
	for (int p = 0; p < basis.pixels; p++)
		pixels[p] = lrint(fmin(fmax(sums[p], 0), UINT8_MAX));

	bytea *png = photo_to_png((Image){model->width, model->height, pixels}, caller);

	photo_end(caller);
	PG_RETURN_BYTEA_P(png);
}

SQL_FUNCTION(face_reconstruct)
{
	const Eigenmodel *model = model_from_datum(PG_GETARG_DATUM(0));
	Facevec *vector = PG_GETARG_FACEVEC(1);
	double *factors = palloc(model->components * sizeof *factors);

	check_same_dims(model->components, vector->dims);
	for (int c = 0; c < model->components; c++)
		factors[c] = vector->values[c] * model_components(model)[c].scale;
	return draw(model, model_mean(model), factors);
}

SQL_FUNCTION(eigenface_image)
{
	const Eigenmodel *model = model_from_datum(PG_GETARG_DATUM(0));
	int component = PG_GETARG_INT32(1);
	double *factors = palloc0(model->components * sizeof *factors);

	if (component < 0 || component > model->components)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
		                errmsg("model has no component %d", component),
		                errhint("Give 1 to %d, or 0 for the mean face.", model->components)));
	if (component == 0)
		return draw(model, model_mean(model), factors);
	factors[component - 1] = UINT8_MAX / 2.0 / MAX_WEIGHT;
	return draw(model, NULL, factors);
}

SQL_FUNCTION(eigenface_spectrum)
{
	const Eigenmodel *model = model_from_datum(PG_GETARG_DATUM(0));
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	double cumulative = 0;

	InitMaterializedSRF(fcinfo, 0);
	for (int c = 0; c < model->components; c++)
	{
		double eigenvalue = model_components(model)[c].eigenvalue;

		cumulative += eigenvalue;

		Datum values[] = {Int32GetDatum(c + 1), Float8GetDatum(eigenvalue),
		                  Float8GetDatum(eigenvalue / model->total_variance),
		                  Float8GetDatum(cumulative / model->total_variance)};
		bool nulls[lengthof(values)] = {0};

		tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	}
	return (Datum) 0;
}

SQL_FUNCTION(eigenface_info)
{
	const Eigenmodel *model = model_from_datum(PG_GETARG_DATUM(0));
	Datum values[] = {Int32GetDatum(model->width),
	                  Int32GetDatum(model->height),
	                  Int32GetDatum(model->components),
	                  Int64GetDatum(model->images),
	                  BoolGetDatum(model->flags & MODEL_RESIZES),
	                  Float8GetDatum(model->total_variance)};
	bool nulls[lengthof(values)] = {0};
	TupleDesc columns;

	get_call_result_type(fcinfo, NULL, &columns);
	return HeapTupleGetDatum(heap_form_tuple(BlessTupleDesc(columns), values, nulls));
}
