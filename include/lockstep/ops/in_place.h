/* Ops that write over a tensor.
 *
 * While recording, they are differentiable, through views too: the target, what it is a view of,
 * and all other views of that take on the new history. They refuse a target that is a leaf or a
 * view of one, a view made with recording off, and one in which positions share an element. A pass
 * that needs a value which has been overwritten fails, and names the op that saved it.
 *
 * The second operand broadcasts to the target, and may overlap it. A failure writes nothing. */
#ifndef LOCKSTEP_OPS_IN_PLACE_H
#define LOCKSTEP_OPS_IN_PLACE_H

#include <lockstep/autograd.h>

LS_BEGIN_DECLS

/* Writes `source`, converted, over `target`. Any types. */
ls_status ls_copy_into(ls_tensor *target, ls_tensor *source);

/* Sets every element. Any type. */
ls_status ls_fill(ls_tensor *target, double value);

/* target = ls_add(target, other), and so on, for the types that those take. */
ls_status ls_add_in_place(ls_tensor *target, ls_tensor *other);
ls_status ls_sub_in_place(ls_tensor *target, ls_tensor *other);
ls_status ls_mul_in_place(ls_tensor *target, ls_tensor *other);
ls_status ls_div_in_place(ls_tensor *target, ls_tensor *other);
ls_status ls_scale_in_place(ls_tensor *target, double factor);
ls_status ls_relu_in_place(ls_tensor *target);

LS_END_DECLS

#endif
