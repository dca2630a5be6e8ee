#ifndef LS_TENSOR_DICT_H
#define LS_TENSOR_DICT_H

#include <lockstep/tensor.h>

/* ls_dict_add without the search, for a caller that knows that the name is new. */
ls_status ls__dict_append(ls_dict *dict, const char *name, ls_tensor *tensor);

bool ls__dict_holds(const ls_dict *dict, const ls_tensor *tensor);

/* The elements of all the tensors together. */
int64_t ls__dict_numel(const ls_dict *dict);

#endif
