// hipBLAS over rocBLAS. Like rocBLAS, it takes alpha and beta by value when it is called. Those on the device it must
// first copy back, which cannot be done while a graph is captured.
#include "double.h"

#include <hipblas/hipblas.h>

#include <bit>
#include <cstring>
#include <vector>

#if HIP_VERSION >= 60500000
using data_type    = hipDataType;
using compute_type = hipblasComputeType_t;
#    define HALF_SUMS HIPBLAS_COMPUTE_16F
#else
using data_type    = hipblasDatatype_t;
using compute_type = hipblasDatatype_t;
#    define HALF_SUMS HIPBLAS_R_16F
#endif

namespace {

struct handle {
    hipStream_t          stream = nullptr;
    hipblasPointerMode_t mode   = HIPBLAS_POINTER_MODE_HOST;
};

handle & of(hipblasHandle_t opaque) { return *static_cast<handle *>(opaque); }

float read(const void * values, data_type type, int64_t at) {
    return type == HIPBLAS_R_32F ? static_cast<const float *>(values)[at] :
           type == HIPBLAS_R_16F ? float(static_cast<const _Float16 *>(values)[at]) :
                                   std::bit_cast<float>(uint32_t(static_cast<const uint16_t *>(values)[at]) << 16);
}

void write(void * values, data_type type, int64_t at, float value) {
    if (type == HIPBLAS_R_32F) {
        static_cast<float *>(values)[at] = value;
    } else if (type == HIPBLAS_R_16F) {
        static_cast<_Float16 *>(values)[at] = _Float16(value);
    } else {
        static_cast<uint16_t *>(values)[at] = (std::bit_cast<uint32_t>(value) + 0x8000) >> 16;
    }
}

// Columns are contiguous. `start` gives the address of each matrix of a batch, once the work before it is done.
struct matrices {
    std::function<const void *(int)> start;
    data_type                        type;
    int                              leading;
};

matrices strided(const void * first, data_type type, int leading, int64_t stride) {
    return { [=](int i) { return static_cast<const char *>(first) + i * stride * (type == HIPBLAS_R_32F ? 4 : 2); }, type, leading };
}

matrices listed(const void * const * list, data_type type, int leading) {
    return { [=](int i) { return list[i]; }, type, leading };
}

hipblasStatus_t gemm(const handle & h, hipblasOperation_t op_a, hipblasOperation_t op_b, int m, int n, int k, const void * alpha_at,
                     matrices a, matrices b, const void * beta_at, matrices c, int batch, bool half_factors) {
    const bool device_mode = h.mode == HIPBLAS_POINTER_MODE_DEVICE;
    if (on_device(alpha_at) != device_mode || on_device(beta_at) != device_mode) {
        return HIPBLAS_STATUS_INVALID_VALUE;
    }
    if (device_mode && capturing(h.stream)) {
        return HIPBLAS_STATUS_INTERNAL_ERROR;
    }
    if (op_a != HIPBLAS_OP_T || op_b != HIPBLAS_OP_N) {
        return HIPBLAS_STATUS_NOT_SUPPORTED;
    }
    const data_type factors = half_factors ? HIPBLAS_R_16F : HIPBLAS_R_32F;
    const float     alpha = read(alpha_at, factors, 0), beta = read(beta_at, factors, 0);
    (void) enqueue(h.stream, "gemm", [=] {
        const auto as_floats = [k](const matrices & from, int which, int lines) {
            const void * const values = from.start(which);
            std::vector<float> floats(size_t(lines) * k);
            for (size_t i = 0; i < floats.size(); ++i) {
                floats[i] = read(values, from.type, i / k * from.leading + i % k);
            }
            return floats;
        };
        for (int which = 0; which < batch; ++which) {
            const std::vector<float> rows = as_floats(a, which, m), columns = as_floats(b, which, n);
            void * const             out  = const_cast<void *>(c.start(which));
            for (int64_t column = 0; column < n; ++column) {
                for (int64_t row = 0; row < m; ++row) {
                    float sum = 0;
                    for (int i = 0; i < k; ++i) {
                        sum += rows[row * k + i] * columns[column * k + i];
                    }
                    const int64_t at = column * c.leading + row;
                    write(out, c.type, at, alpha * sum + (beta == 0 ? 0 : beta * read(out, c.type, at)));
                }
            }
        }
    });
    return HIPBLAS_STATUS_SUCCESS;
}

}  // namespace

hipblasStatus_t hipblasCreate(hipblasHandle_t * h) { return *h = new handle, HIPBLAS_STATUS_SUCCESS; }

hipblasStatus_t hipblasDestroy(hipblasHandle_t h) { return delete &of(h), HIPBLAS_STATUS_SUCCESS; }

hipblasStatus_t hipblasSetStream(hipblasHandle_t h, hipStream_t stream) { return of(h).stream = stream, HIPBLAS_STATUS_SUCCESS; }

hipblasStatus_t hipblasGetStream(hipblasHandle_t h, hipStream_t * stream) { return *stream = of(h).stream, HIPBLAS_STATUS_SUCCESS; }

hipblasStatus_t hipblasSetPointerMode(hipblasHandle_t h, hipblasPointerMode_t mode) { return of(h).mode = mode, HIPBLAS_STATUS_SUCCESS; }

hipblasStatus_t hipblasGemmStridedBatchedEx(hipblasHandle_t h, hipblasOperation_t op_a, hipblasOperation_t op_b, int m, int n, int k,
                                            const void * alpha, const void * a, data_type a_type, int lda, hipblasStride a_stride,
                                            const void * b, data_type b_type, int ldb, hipblasStride b_stride, const void * beta,
                                            void * c, data_type c_type, int ldc, hipblasStride c_stride, int batch,
                                            compute_type sums, hipblasGemmAlgo_t) {
    return gemm(of(h), op_a, op_b, m, n, k, alpha, strided(a, a_type, lda, a_stride), strided(b, b_type, ldb, b_stride), beta,
                strided(c, c_type, ldc, c_stride), batch, sums == HALF_SUMS);
}

hipblasStatus_t hipblasGemmEx(hipblasHandle_t h, hipblasOperation_t op_a, hipblasOperation_t op_b, int m, int n, int k, const void * alpha,
                              const void * a, data_type a_type, int lda, const void * b, data_type b_type, int ldb, const void * beta,
                              void * c, data_type c_type, int ldc, compute_type sums, hipblasGemmAlgo_t algorithm) {
    return hipblasGemmStridedBatchedEx(h, op_a, op_b, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb, 0, beta, c, c_type, ldc, 0, 1,
                                       sums, algorithm);
}

hipblasStatus_t hipblasGemmBatchedEx(hipblasHandle_t h, hipblasOperation_t op_a, hipblasOperation_t op_b, int m, int n, int k,
                                     const void * alpha, const void * a[], data_type a_type, int lda, const void * b[], data_type b_type,
                                     int ldb, const void * beta, void * c[], data_type c_type, int ldc, int batch, compute_type sums,
                                     hipblasGemmAlgo_t) {
    return gemm(of(h), op_a, op_b, m, n, k, alpha, listed(a, a_type, lda), listed(b, b_type, ldb), beta, listed(c, c_type, ldc), batch,
                sums == HALF_SUMS);
}

hipblasStatus_t hipblasSgemm(hipblasHandle_t h, hipblasOperation_t op_a, hipblasOperation_t op_b, int m, int n, int k, const float * alpha,
                             const float * a, int lda, const float * b, int ldb, const float * beta, float * c, int ldc) {
    return gemm(of(h), op_a, op_b, m, n, k, alpha, strided(a, HIPBLAS_R_32F, lda, 0), strided(b, HIPBLAS_R_32F, ldb, 0), beta,
                strided(c, HIPBLAS_R_32F, ldc, 0), 1, false);
}
