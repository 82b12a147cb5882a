/*
 * The domain face_gallery is a regclass in the category of strings. That is the only category that
 * an untyped literal prefers to the polymorphic argument of face_topk's whole-row form, and being
 * a regclass binds the literal when the statement is parsed.
 */
#ifndef FACEVEC_TARGET_GALLERY_TYPE_H
#define FACEVEC_TARGET_GALLERY_TYPE_H

/* No command sets a domain's category, so pg_upgrade would lose it. */
extern void keep_gallery_type_through_upgrade(void);

#endif
