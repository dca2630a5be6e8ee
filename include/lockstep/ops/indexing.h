/* Reading and writing at computed positions. These ops take any type, and indices of any integer
 * type. An index out of range is an error that gives its value and position. None writes in place.
 */
#ifndef LOCKSTEP_OPS_INDEXING_H
#define LOCKSTEP_OPS_INDEXING_H

#include <lockstep/autograd.h>

LS_BEGIN_DECLS

/* For dim 1: out[i][j][k] = x[i][index[i][j][k]][k]. `index` has as many dimensions as `x`, and is
 * no larger along the others. */
ls_tensor *ls_gather(ls_tensor *x, int dim, ls_tensor *index);

/* A copy of `x` in which, for dim 1, out[i][index[i][j][k]][k] = source[i][j][k]. `source` is at
 * least as large as `index`. Of writes to one element the last stays, and gets the gradient. */
ls_tensor *ls_scatter(ls_tensor *x, int dim, ls_tensor *index, ls_tensor *source);

/* The same with +=. The terms are added in order, so the result repeats bit for bit. */
ls_tensor *ls_scatter_add(ls_tensor *x, int dim, ls_tensor *index, ls_tensor *source);

/* The positions of a dimension that the vector `index` names. */
ls_tensor *ls_index_select(ls_tensor *x, int dim, ls_tensor *index);

/* A copy of `x` in which position i of `source` along `dim` is added to position index[i]. */
ls_tensor *ls_index_add(ls_tensor *x, int dim, ls_tensor *index, ls_tensor *source);

/* Python's x[indices[0], ..., indices[count - 1]]. The indices broadcast, and their shape takes the
 * place of the first `count` dimensions. Only here do negative indices count from the end. */
ls_tensor *ls_index(ls_tensor *x, int count, ls_tensor *const *indices);

/* A vector of the elements of `x` where the bool `mask` holds. The two broadcast. */
ls_tensor *ls_masked_select(ls_tensor *x, ls_tensor *mask);

/* int64 [..., classes], with 1 at each of `ids` and 0 elsewhere. */
ls_tensor *ls_one_hot(ls_tensor *ids, int64_t classes);

LS_END_DECLS

#endif
