/* Differentiable operations, under PyTorch's names and with its meaning.
 *
 * Each returns a tensor of the innermost scope, or NULL with an error. Inputs may have any strides
 * and may be empty. They must share one element type: nothing is promoted, so use ls_cast. Unless
 * it says otherwise, an op takes floating types only. float32 has the fast kernels. Gradients
 * are there to any order. */
#ifndef LOCKSTEP_OPS_H
#define LOCKSTEP_OPS_H

#include <lockstep/ops/activations.h>
#include <lockstep/ops/custom.h>
#include <lockstep/ops/elementwise.h>
#include <lockstep/ops/embedding.h>
#include <lockstep/ops/images.h>
#include <lockstep/ops/in_place.h>
#include <lockstep/ops/indexing.h>
#include <lockstep/ops/layers.h>
#include <lockstep/ops/losses.h>
#include <lockstep/ops/reductions.h>
#include <lockstep/ops/shapes.h>

#endif
