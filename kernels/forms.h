/* The parts of product.h that a file needs. A C compiler optimises every part before it learns that
   a kernel's literals rule it out, which is most of the time that a small model takes to build. */
#ifndef TEMPRA_KERNELS_FORMS_H
#define TEMPRA_KERNELS_FORMS_H

enum {
    FORM_MATRIX = 1,
    FORM_TAPS = 2,
    FORM_WHOLE_PANELS = 4,
    FORM_LAST_PANEL = 8,
    FORM_LAST_ROWS = 16,
    FORM_FREE_ROWS = 32
};

/* The emitter defines the set that its kernels use. */
#ifndef PRODUCT_FORMS
#define PRODUCT_FORMS 63
#endif

#endif
