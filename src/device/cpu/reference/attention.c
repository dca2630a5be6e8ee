#include <math.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "device/cpu/reference/reference.h"

/* One head of one sample, with its whole [queries, keys] matrices in memory. */
typedef struct head {
    const ls__attention_args *args;
    int64_t index; /* in [batch, heads] */
    double *weights;
    double *score_grads;
} head;

static int64_t offset_of(const head *h, const ls__heads *x, int64_t position, int64_t column) {
    int64_t sample = h->index / h->args->heads;
    return sample * x->batch_stride + h->index % h->args->heads * x->head_stride +
           position * x->position_stride + column;
}

static double get(const head *h, const ls__heads *x, int64_t position, int64_t column) {
    return ls__load(x->data, h->args->dtype, offset_of(h, x, position, column));
}

static double dot(const head *h, const ls__heads *x, int64_t i, const ls__heads *y, int64_t j) {
    double total = 0;
    for (int64_t c = 0; c < h->args->width; c++) {
        total += get(h, x, i, c) * get(h, y, j, c);
    }
    return total;
}

static double mask_at(const head *h, int64_t query, int64_t key) {
    const ls__attention_args *args = h->args;
    return ls__mask_factor(&args->mask, (h->index * args->queries + query) * args->keys + key);
}

/* Fills a query's row of weights, before dropout. `log_sum` gets the two parts of its log-sum. */
static void softmax_row(const head *h, int64_t query, double log_sum[2]) {
    const ls__attention_args *args = h->args;
    double *row = h->weights + query * args->keys;
    double largest = -INFINITY;
    for (int64_t key = 0; key < args->keys; key++) {
        bool hidden = args->causal && key > query;
        row[key] = hidden ? -INFINITY : args->scale * dot(h, &args->q, query, &args->k, key);
        largest = fmax(largest, row[key]);
    }
    double sum = 0;
    for (int64_t key = 0; key < args->keys; key++) {
        sum += exp(row[key] - largest);
    }
    for (int64_t key = 0; key < args->keys; key++) {
        row[key] = exp(row[key] - largest) / sum;
    }
    log_sum[0] = largest;
    log_sum[1] = log(sum);
}

/* out = matrix x, or matrix^T x, where the matrix is [queries, keys]. */
static void multiply(const head *h, const ls__heads *out, const double *matrix, bool transposed,
                     const ls__heads *x) {
    const ls__attention_args *args = h->args;
    int64_t rows = transposed ? args->keys : args->queries;
    int64_t depth = transposed ? args->queries : args->keys;
    for (int64_t i = 0; i < rows; i++) {
        for (int64_t c = 0; c < args->width; c++) {
            double total = 0;
            for (int64_t j = 0; j < depth; j++) {
                total +=
                    matrix[transposed ? j * args->keys + i : i * args->keys + j] * get(h, x, j, c);
            }
            ls__store(out->data, args->dtype, offset_of(h, out, i, c), total);
        }
    }
}

static void forward_head(const head *h) {
    const ls__attention_args *args = h->args;
    for (int64_t query = 0; query < args->queries; query++) {
        double log_sum[2];
        softmax_row(h, query, log_sum);
        for (int part = 0; part < 2; part++) {
            ls__store(args->log_sums, ls__dtype_wide(args->dtype),
                      2 * (h->index * args->queries + query) + part, log_sum[part]);
        }
        for (int64_t key = 0; key < args->keys; key++) {
            h->weights[query * args->keys + key] *= mask_at(h, query, key);
        }
    }
    multiply(h, &args->out, h->weights, false, &args->v);
}

/* With p a row of the softmax and g its gradient, the scores' gradient is p (g - sum(p g)). */
static void backward_head(const head *h) {
    const ls__attention_args *args = h->args;
    for (int64_t query = 0; query < args->queries; query++) {
        double log_sum[2];
        softmax_row(h, query, log_sum);
        double *p = h->weights + query * args->keys;
        double *g = h->score_grads + query * args->keys;
        double expected = 0;
        for (int64_t key = 0; key < args->keys; key++) {
            g[key] = mask_at(h, query, key) * dot(h, &args->out_grad, query, &args->v, key);
            expected += p[key] * g[key];
        }
        for (int64_t key = 0; key < args->keys; key++) {
            g[key] = args->scale * p[key] * (g[key] - expected);
            p[key] *= mask_at(h, query, key);
        }
    }
    multiply(h, &args->v_grad, h->weights, true, &args->out_grad);
    multiply(h, &args->q_grad, h->score_grads, false, &args->k);
    multiply(h, &args->k_grad, h->score_grads, true, &args->q);
}

static void for_each_head(const ls__attention_args *args, void (*work)(const head *h)) {
    size_t cells = (size_t)args->queries * (size_t)args->keys;
    double *matrices = ls__alloc(cells, 2 * sizeof *matrices);
    for (int64_t index = 0; matrices != NULL && index < args->batch * args->heads; index++) {
        work(&(head){args, index, matrices, matrices + cells});
    }
    free(matrices);
}

static void attention(const ls__attention_args *args) {
    for_each_head(args, forward_head);
}

static void attention_backward(const ls__attention_args *args) {
    for_each_head(args, backward_head);
}

void ls__reference_attention(ls__kernels *table) {
    table->attention = attention;
    table->attention_backward = attention_backward;
}
