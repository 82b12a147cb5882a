/* Turns a probe, in whatever type a driver sent it, into a facevec or a facehash. */
#ifndef FACEVEC_TYPE_CONVERT_H
#define FACEVEC_TYPE_CONVERT_H

#include "common/value.h"
#include "type/facehash.h"
#include "type/facevec.h"

extern bool is_number_type(Oid type);

/* These look through domains. */
extern bool is_text_type(Oid type); /* JSON too */
extern bool converts_to(Element element, Oid type);
extern void check_converts(Element element, Oid type);

/* For an error's hint. */
extern const char *probe_types_hint(Element element);

/* The type must be one that converts. The vector is a copy. */
extern Facevec *convert_to_facevec(Datum datum, Oid type);
extern Facehash convert_to_facehash(Datum datum, Oid type);

/* What the type's output function prints. */
extern char *datum_to_text(Datum datum, Oid type);

/* Converts an argument by its type in the call. A type that does not convert is an error. */
extern Facevec *argument_as_facevec(FunctionCallInfo fcinfo, int argument);
extern Facehash argument_as_facehash(FunctionCallInfo fcinfo, int argument);

#endif
