#pragma once

// The table of all GPU kernels, by family. Host code finds a kernel by calling a lookup, which is a function pointer in
// this table. The comment on each lookup names the struct that its kernels take, which is defined in arguments.h or
// reduce.h. Looking a kernel up does not load it.

#include <cstddef>

#include <wick/dtype.h>

#include "kernels/cuda/kernel.h"
#include "kernels/kinds.h"

namespace wick::kernels {

/// `vector` moves up to 16 aligned bytes at a time; `strided` takes any layout, one element at a time.
enum class Variant : uint8_t { vector, strided };

/// Whether a reduction's 16-byte loads hold elements of one result (`rows`) or of neighbouring ones (`columns`).
enum class ReduceVariant : uint8_t { rows, columns, strided };

/// Only float32 has `vector` products; the other fields choose among those.
struct GemmVariant {
  Variant loads = Variant::strided;
  bool a_along_k = true;  ///< Whether k is the dimension of `a` with stride 1.
  bool b_along_k = true;
  bool wide = false;  ///< Tiles have twice the columns.
};

// These families have headers of their own, with their lookups and arguments.
struct AttentionKernels;
struct ConvKernels;
struct GemvKernels;
struct StreamingKernels;
struct NormKernels;
struct PoolKernels;
struct QuantizedKernels;
struct ResampleKernels;
struct SamplingKernels;
struct SortKernels;
struct UpdateKernels;

struct KernelLibrary {
  const Kernel& (*copy_small)();                  ///< `CopySmallArguments`
  const Kernel& (*fill)();                        ///< `FillArguments`
  const Kernel& (*arange)(DType);                 ///< `ArangeArguments`
  const Kernel& (*random)(Distribution, DType);   ///< `RandomArguments`
  const Kernel& (*transpose)(size_t item_bytes);  ///< `TransposeArguments`

  // These take the `MapArguments` of map_arguments.h.
  const Kernel& (*copy)(size_t item_bytes, Variant);
  const Kernel& (*cast)(DType from, Variant);
  const Kernel& (*where)(size_t item_bytes, Variant);
  const Kernel& (*map)(MapOp, DType, Variant);
  const Kernel& (*program)();  ///< `ProgramArguments`, in program.h

  const Kernel& (*total)();                        ///< `TotalArguments`
  const Kernel& (*sum)(DType, ReduceVariant);      ///< `ReduceArguments`
  const Kernel& (*extreme)(DType, ReduceVariant);  ///< `ReduceArguments`
  const Kernel& (*product)(DType, ReduceVariant);  ///< `ReduceArguments`
  const Kernel& (*scan)(ScanOp, DType);            ///< `ScanArguments`
  const Kernel& (*row_scan)(ScanOp, DType);        ///< `RowScanArguments`
  const Kernel& (*gemm)(DType, GemmVariant);       ///< `GemmArguments`

  // These take `IndexArguments`. An item is an element, or up to 16 bytes of a row.
  const Kernel& (*gather)(size_t item_bytes);
  const Kernel& (*scatter)(size_t item_bytes);
  const Kernel& (*scatter_add)(DType);

  const Kernel& (*softmax)(DType, Variant);                 ///< `SoftmaxArguments`
  const Kernel& (*softmax_backward)(DType, Variant);        ///< `SoftmaxArguments`
  const Kernel& (*cross_entropy)(DType, Variant);           ///< `CrossEntropyArguments`
  const Kernel& (*cross_entropy_backward)(DType, Variant);  ///< `CrossEntropyArguments`
  const Kernel& (*cell)(DType);                             ///< `CellStep`, in kernels/cell.h

  const UpdateKernels& (*update)();
  const AttentionKernels& (*attention)();
  const GemvKernels& (*gemv)();
  const StreamingKernels& (*streaming)();
  const NormKernels& (*norm)();
  const SortKernels& (*sort)();
  const ResampleKernels& (*resample)();
  const SamplingKernels& (*sampling)();
  const ConvKernels& (*conv)();
  const PoolKernels& (*pool)();
  const QuantizedKernels& (*quantized)();
};

/// The kernels that nvcc built. Not defined in a build without CUDA.
const KernelLibrary& native_kernels();

}  // namespace wick::kernels
