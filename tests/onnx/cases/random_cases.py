"""random_cases.py FOLDER [ROUNDS [SEED]]: writes random models of one node, with onnxruntime's answers.

The onnx package's cases are mostly of the newest opset and of float32. These cover the older opsets, the other dtypes,
empty tensors, negative axes and broadcasting, and give each input at random as a constant. Where onnxruntime has no
kernel, the answer is that of the onnx package's reference implementation. Replay the folder with `onnx_cases`.
"""

import itertools
import random
import sys
import warnings

import numpy as np
import onnx
import onnxruntime
from corpus import PLAIN_DTYPES, Corpus, declarations
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

NEWEST_OPSET_OF_ONNXRUNTIME = 24
MAKERS = {}


def makes(operators):
    """Registers a function that takes a `Draw`, and returns a node's inputs and attributes."""

    def register(maker):
        MAKERS.update(dict.fromkeys(operators.split(), maker))
        return maker

    return register


def ints(values):
    return np.array(values, np.int64)


def coin():
    return random.randrange(2)


class Draw:
    """The operator, opset and dtype of one case, and the random parts that its inputs are made of."""

    def __init__(self, op):
        self.op = op
        first = next(opset for opset in itertools.count(9) if onnx.defs.has(op, opset))
        self.opset = random.randint(first, max(first, NEWEST_OPSET_OF_ONNXRUNTIME))
        self.schema = onnx.defs.get_schema(op, self.opset)
        self.dtype = self.dtype_for({"Where": 1, "OneHot": 2}.get(op, 0))
        self.outputs = 1

    def dtype_for(self, position):
        names = (name[7:-1] for name in self.schema.inputs[position].types)
        names = ({"float": "float32", "double": "float64"}.get(name, name) for name in names)
        return np.dtype(random.choice(sorted(PLAIN_DTYPES.intersection(names))))

    def shape(self, least_rank=0, smallest=0):
        sizes = [size for size in (0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 7) if size >= smallest]
        return random.choices(sizes, k=random.randint(least_rank, max(least_rank, 4)))

    def broadcastable(self, shape):
        return [size if random.random() < 0.7 else 1 for size in shape[random.randint(0, len(shape)) :]]

    def tensor(self, shape, dtype=None, *, is_odd=False):
        """Small values that often tie. With `is_odd`, also NaN, the infinities and the ends of an integer's range."""
        dtype = np.dtype(dtype or self.dtype)
        if dtype.kind == "b":
            return np.array(np.random.random(shape) < 0.5)
        if dtype.kind == "f":
            values = np.array(np.round(np.random.uniform(-4, 4, shape) * 4) / 4, dtype)
            odd = np.array([np.nan, np.inf, -np.inf, 0, 100, -100], dtype)
        else:
            values = np.array(np.random.randint(-6 if dtype.kind == "i" else 0, 7, shape), dtype)
            odd = np.array([np.iinfo(dtype).max, np.iinfo(dtype).min + 1], dtype)
        return np.where(np.random.random(shape) < 0.2 * is_odd, np.random.choice(odd, shape), values)

    def axis(self, rank):
        return random.randrange(-rank if self.opset >= 11 else 0, rank)

    def axes(self, rank, least=1):
        chosen = random.sample(range(rank), random.randint(least, rank))
        return [axis - rank * coin() * (self.opset >= 11) for axis in chosen]

    def positions(self, size, shape, dtype=np.int64):
        return np.array(np.random.randint(-size * (self.opset >= 11), size, shape), dtype)

    def attributes(self, **candidates):
        """Some of those that the operator has in this opset."""
        return {name: value for name, value in candidates.items() if name in self.schema.attributes and coin()}

    def listed(self, inputs, attributes, **lists):
        """Adds lists as attributes or as inputs, whichever this opset wants."""
        for name, values in lists.items():
            if name not in self.schema.attributes:
                inputs.append(None if values is None else ints(values))
            elif values is not None:
                attributes[name] = values
        return inputs, attributes


@makes(
    "Abs Neg Sign Floor Ceil Round Reciprocal Sqrt Exp Log Erf Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh "
    "Atanh IsNaN IsInf Not BitwiseNot Relu Sigmoid HardSwish Mish LeakyRelu ThresholdedRelu Elu Selu Celu HardSigmoid "
    "Softplus Softsign Shrink Gelu Swish Size Dropout Expm1 Log1p"
)
def unary(draw):
    is_odd = draw.op in {"Abs", "Neg", "Sign", "Floor", "Round", "Exp", "Log", "Tanh", "IsNaN", "IsInf", "LeakyRelu"}
    if draw.op == "Sign" and draw.dtype == np.float16:
        is_odd = False  # onnxruntime's sign of NaN is 0 in this dtype alone.
    settings = {"alpha": 0.75, "beta": 0.25, "gamma": 1.5, "bias": 1.0, "lambd": 1.5, "approximate": "tanh"}
    attributes = draw.attributes(**settings, detect_negative=0, detect_positive=0)
    return [draw.tensor(draw.shape(), is_odd=is_odd)], attributes


@makes(
    "Add Sub Mul Equal Less LessOrEqual Greater GreaterOrEqual And Or Xor BitwiseAnd BitwiseOr BitwiseXor "
    "Max Min Sum Mean"
)
def broadcasting(draw):
    shape, count = draw.shape(), random.randint(1, 3) if draw.op in {"Max", "Min", "Sum", "Mean"} else 2
    return [draw.tensor(draw.broadcastable(shape), is_odd=True) for _ in range(count)], {}


@makes("Div Mod")
def dividing(draw):
    shape = draw.shape()
    a, b = draw.tensor(draw.broadcastable(shape), is_odd=draw.op == "Div"), draw.tensor(draw.broadcastable(shape))
    return [a, np.where(b == 0, np.ones_like(b), b)], {"fmod": 1} if draw.op == "Mod" and coin() else {}


@makes("Pow")
def power(draw):
    shape = draw.shape()
    exponent = draw.tensor(draw.broadcastable(shape), draw.dtype_for(1) if draw.opset >= 12 else None)
    if draw.dtype.kind != "f":
        exponent = np.array(np.floor(np.abs(exponent)), exponent.dtype)
    return [draw.tensor(draw.broadcastable(shape)), exponent], {}


@makes("BitShift")
def shift(draw):
    shape = draw.shape()
    inputs = [draw.tensor(shape, is_odd=True), draw.tensor(draw.broadcastable(shape))]
    return inputs, {"direction": random.choice(["LEFT", "RIGHT"])}


@makes("PRelu")
def prelu(draw):
    shape = draw.shape()
    return [draw.tensor(shape), draw.tensor(draw.broadcastable(shape))], {}


@makes("Where")
def where(draw):
    shape = draw.shape()
    return [draw.tensor(draw.broadcastable(shape), dtype, is_odd=True) for dtype in ("bool", None, None)], {}


@makes("Clip")
def clip(draw):
    bounds = [draw.tensor([]) if coin() else None for _ in range(2 * (draw.opset >= 11))]
    return [draw.tensor(draw.shape()), *bounds], draw.attributes(min=-1.0, max=2.0)


@makes("Cast CastLike")
def cast(draw):
    x, dtype = draw.tensor(draw.shape()), np.dtype(random.choice(sorted(PLAIN_DTYPES)))
    if x.dtype.kind == "f" and dtype.kind == "u":
        x = np.array(np.abs(x))
    if draw.op == "CastLike":
        return [x, draw.tensor(draw.shape(), dtype)], {}
    return [x], {"to": helper.np_dtype_to_tensor_dtype(dtype)}


@makes("Softmax LogSoftmax Hardmax ArgMax ArgMin LogCumSumExp")
def along_an_axis(draw):
    if draw.op == "Hardmax" and draw.opset < 13:
        draw.dtype = np.dtype("float32")  # The reference implementation knows only the newer meaning of the axis.
    shape = draw.shape(2, smallest=int(draw.op.startswith("Arg")))
    return [draw.tensor(shape)], draw.attributes(axis=draw.axis(len(shape)), keepdims=0, select_last_index=1)


@makes(
    "ReduceSum ReduceProd ReduceMean ReduceMax ReduceMin ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp"
)
def reduction(draw):
    if draw.op == "ReduceLogSumExp" and draw.dtype.kind != "f":
        draw.dtype = np.dtype("float32")  # onnxruntime cuts each term of integers to an integer.
    is_defined_on_nothing = draw.op != "ReduceMean" and (draw.dtype.kind == "f" or "Log" not in draw.op)
    shape = draw.shape(smallest=int(not is_defined_on_nothing))
    x = draw.tensor(shape)
    if draw.op == "ReduceLogSum":
        x = np.array(np.abs(x) + 1, x.dtype)
    if draw.op == "ReduceProd":
        x = np.array(np.where(x == 0, 1, np.sign(x)) * (1 + (np.random.random(shape) < 0.05)), x.dtype)
    attributes = draw.attributes(keepdims=0, noop_with_empty_axes=1)
    return draw.listed([x], attributes, axes=draw.axes(len(shape), 0) or None)


@makes("CumSum CumProd")
def scan(draw):
    shape = draw.shape(1)
    return [draw.tensor(shape), ints(draw.axis(len(shape)))], draw.attributes(exclusive=1, reverse=1)


@makes("Shape")
def shape_of(draw):
    return [draw.tensor(draw.shape())], draw.attributes(start=random.randint(-6, 6), end=random.randint(-6, 6))


@makes("Reshape")
def reshape(draw):
    shape = draw.shape()
    kept = random.randint(0, len(shape))
    new = [0] * kept + random.sample(shape[kept:], len(shape) - kept) + [1] * coin()
    if new and coin():
        new[random.randrange(len(new))] = -1
    return [draw.tensor(shape), ints(new)], draw.attributes(allowzero=1)


@makes("Flatten")
def flatten(draw):
    shape = draw.shape(1)
    return [draw.tensor(shape)], draw.attributes(axis=random.choice([draw.axis(len(shape)), len(shape)]))


@makes("Squeeze")
def squeeze(draw):
    shape = draw.shape(1)
    axes = draw.axes(len(shape))
    for axis in axes:
        shape[axis] = 1
    return draw.listed([draw.tensor(shape)], {}, axes=axes if coin() else None)


@makes("Unsqueeze")
def unsqueeze(draw):
    shape = draw.shape(1)
    axes = draw.axes(len(shape))
    return draw.listed([draw.tensor(shape[len(axes) :])], {}, axes=axes)


@makes("Transpose")
def transpose(draw):
    shape = draw.shape(1)
    return [draw.tensor(shape)], draw.attributes(perm=random.sample(range(len(shape)), len(shape)))


@makes("Expand")
def expand(draw):
    shape = draw.shape()
    return [draw.tensor(draw.broadcastable(shape)), ints(draw.broadcastable(shape))], {}


@makes("Tile")
def tile(draw):
    shape = draw.shape()
    return [draw.tensor(shape), ints(random.choices([0, 1, 1, 2, 2, 3], k=len(shape)))], {}


@makes("Slice")
def slicing(draw):
    shape = draw.shape(1)
    axes = draw.axes(len(shape))
    starts, ends = (random.choices([*range(-8, 9), -(2**63), 2**62], k=len(axes)) for _ in range(2))
    inputs, attributes = draw.listed([draw.tensor(shape)], {}, starts=starts, ends=ends, axes=axes if coin() else None)
    if draw.opset >= 10 and coin():
        inputs.append(ints(random.choices([1, 2, 3, -1, -1, -2, -3, 100, -100], k=len(axes))))
    return inputs, attributes


@makes("Concat")
def concat(draw):
    shape = draw.shape(1)
    axis, parts = draw.axis(len(shape)), []
    for _ in range(random.randint(1, 3)):
        shape[axis] = random.randrange(4)
        parts.append(draw.tensor(shape))
    return parts, {"axis": axis}


@makes("Split")
def split(draw):
    shape, sizes = draw.shape(1), random.choices(range(4), k=random.randint(1, 3))
    axis, is_equal, draw.outputs = draw.axis(len(shape)), coin(), len(sizes)
    counts_outputs = is_equal and draw.opset >= 18
    shape[axis] = 3 * len(sizes) - coin() * counts_outputs if is_equal else sum(sizes)
    attributes = {"axis": axis} | ({"num_outputs": len(sizes)} if counts_outputs else {})
    return draw.listed([draw.tensor(shape)], attributes, split=None if is_equal else sizes)


@makes("Pad")
def pad(draw):
    mode = random.choice(["constant", "reflect", "edge", "wrap"][: 3 + (draw.opset >= 19)])
    shape = draw.shape(1, smallest=0 if mode == "constant" else 3)
    axes = draw.axes(len(shape)) if draw.opset >= 18 and coin() else None
    pads = random.choices(range(-coin(), random.choice([3, 9])), k=2 * len(axes or shape))
    inputs, attributes = draw.listed([draw.tensor(shape)], {"mode": mode} | draw.attributes(value=1.5), pads=pads)
    if draw.opset >= 11:
        inputs += [draw.tensor([]) if coin() else None, axes and ints(axes)]
    return inputs, attributes


@makes("CenterCropPad")
def center_crop_pad(draw):
    shape = draw.shape(1, smallest=1)
    axes = draw.axes(len(shape))
    return [draw.tensor(shape), ints(random.choices(range(1, 8), k=len(axes)))], {"axes": axes}


@makes("Trilu")
def trilu(draw):
    return [draw.tensor(draw.shape(2)), ints(random.randint(-8, 8)) if coin() else None], draw.attributes(upper=0)


@makes("DepthToSpace SpaceToDepth")
def blocks(draw):
    side = random.randint(1, 3)
    shape = [random.randint(0, 2), 2 * side * side, side, 2 * side]
    return [draw.tensor(shape)], {"blocksize": side} | draw.attributes(mode="CRD")


@makes("ReverseSequence")
def reverse_sequence(draw):
    shape, batch = draw.shape(2, smallest=1), coin()
    lengths = np.random.randint(1, shape[1 - batch] + 1, shape[batch])
    return [draw.tensor(shape), lengths], {"batch_axis": batch, "time_axis": 1 - batch}


@makes("Gather")
def gather(draw):
    shape = draw.shape(1)
    axis = draw.axis(len(shape))
    shape[axis] += 1
    return [draw.tensor(shape), draw.positions(shape[axis], draw.shape()[:2], draw.dtype_for(1))], {"axis": axis}


def scatter_reduction(draw):
    return draw.attributes(reduction=random.choice(["add", "mul", "max", "min"][: 4 if draw.opset >= 18 else 2]))


@makes("GatherElements ScatterElements")
def by_elements(draw):
    shape = draw.shape(1, smallest=1)
    axis = draw.axis(len(shape))
    smaller = [random.randint(random.random() < 0.9, size) for size in shape]
    attributes = {"axis": axis} | scatter_reduction(draw)
    if draw.op == "ScatterElements" and "reduction" not in attributes:
        smaller[axis] = 1
    inputs = [draw.tensor(shape), draw.positions(shape[axis], smaller, draw.dtype_for(1))]
    return inputs + [draw.tensor(smaller)] * (draw.op == "ScatterElements"), attributes


@makes("GatherND ScatterND")
def by_tuples(draw):
    shape = draw.shape(1, smallest=1)
    attributes = draw.attributes(batch_dims=random.randrange(len(shape))) | scatter_reduction(draw)
    batch = attributes.get("batch_dims", 0)
    end = random.randint(batch + 1, len(shape))
    listed = shape[:batch] + draw.shape()[:2]
    if draw.op == "ScatterND" and "reduction" not in attributes:
        listed = [min(size, 1) for size in listed]
    inputs = [draw.tensor(shape), np.stack([draw.positions(size, listed) for size in shape[batch:end]], -1)]
    return inputs + [draw.tensor(listed + shape[end:])] * (draw.op == "ScatterND"), attributes


@makes("OneHot")
def one_hot(draw):
    shape = draw.shape(1)
    labels = draw.positions(6, shape, random.choice(["int64", "float32", "int32"]))
    depth = np.array(4, random.choice(["int64", "float32"]))
    return [labels, depth, draw.tensor([2])], draw.attributes(axis=draw.axis(len(shape) + 1))


@makes("Compress")
def compress(draw):
    shape = draw.shape(1, smallest=1)
    axis = draw.axis(len(shape))
    return [draw.tensor(shape), draw.tensor([random.randint(1, shape[axis])], "bool")], draw.attributes(axis=axis)


@makes("NonZero")
def non_zero(draw):
    return [draw.tensor(draw.shape(1), is_odd=True)], {}


@makes("Unique")
def unique(draw):
    shape, draw.outputs = draw.shape(1, smallest=1), 4
    x = np.array(draw.tensor(shape) > 0, draw.dtype) if coin() else draw.tensor(shape)
    return [x], draw.attributes(axis=draw.axis(len(shape)), sorted=0)


@makes("TopK")
def top_k(draw):
    shape, draw.outputs = draw.shape(1), 2
    axis = draw.axis(len(shape))
    k, attributes = random.randint(0, shape[axis]), {"axis": axis} | draw.attributes(largest=0)
    return draw.listed([draw.tensor(shape)], attributes, k=k if draw.opset < 10 else [k])


@makes("Range")
def counting(draw):
    step = np.array(random.choice([1, 2, -1, -3] + [0.25, -0.75] * (draw.dtype.kind == "f")), draw.dtype)
    return [draw.tensor([]), draw.tensor([]), step], {}


@makes("ConstantOfShape")
def constant_of_shape(draw):
    value = numpy_helper.from_array(draw.tensor([1], random.choice(sorted(PLAIN_DTYPES)), is_odd=True))
    return [ints(draw.shape())], draw.attributes(value=value)


@makes("EyeLike")
def eye_like(draw):
    return [draw.tensor(draw.shape(2)[:2])], draw.attributes(k=random.randint(-4, 4), dtype=onnx.TensorProto.INT32)


@makes("MatMul")
def mat_mul(draw):
    *batch, rows, inner, columns = draw.shape(3) + draw.shape(1)[:1]
    left = [*draw.broadcastable(batch), rows, inner] if random.random() < 0.8 else [inner]
    right = [*draw.broadcastable(batch), inner, columns] if random.random() < 0.8 else [inner]
    return [draw.tensor(left), draw.tensor(right)], {}


@makes("Gemm")
def gemm(draw):
    rows, inner, columns = draw.shape(3)[:3]
    attributes = draw.attributes(transA=1, transB=1, alpha=2.0, beta=random.choice([0.0, 3.0]))
    a = draw.tensor([inner, rows] if "transA" in attributes else [rows, inner])
    b = draw.tensor([columns, inner] if "transB" in attributes else [inner, columns])
    return [a, b, draw.tensor(draw.broadcastable([rows, columns])) if draw.opset < 11 or coin() else None], attributes


@makes("Einsum")
def einsum(draw):
    equation = random.choice(
        ["ij,jk", "bij, bjk -> bik", "...ii->...i", "ij->", "...i,...i", "Ab,cA", "i,j,k->kj", "ii"]
    )
    sizes = {letter: [random.randint(1, 4)] for letter in "ijkbcA"} | {".": draw.shape(smallest=1)[:2], " ": []}
    terms = equation.split("->")[0].replace("...", ".").split(",")
    return [draw.tensor([size for letter in term for size in sizes[letter]]) for term in terms], {"equation": equation}


@makes("Det")
def det(draw):
    side = random.randint(1, 4)
    return [draw.tensor([*draw.shape()[:2], side, side])], {}


def model_of(draw, inputs, attributes):
    """The model, and the values of those inputs that have not become constants."""
    while inputs[-1] is None:
        inputs.pop()
    names = ["" if value is None else f"x{i}" for i, value in enumerate(inputs)]
    given = {name: value for name, value in zip(names, inputs, strict=True) if name}
    constants = [numpy_helper.from_array(given.pop(name), name) for name in list(given) if random.random() < 0.4]
    outputs = [f"y{i}" for i in range(draw.outputs)]
    node = helper.make_node(draw.op, names, outputs, **attributes)
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = helper.make_graph([node], draw.op, declarations(given), results, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", draw.opset)], ir_version=10), given


def answer_to(model, feeds):
    """Who answered, and the outputs. None if the model is not valid."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        return "onnxruntime", onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    except Exception as error:
        if "NOT_IMPLEMENTED" not in str(error) and model.opset_import[0].version <= NEWEST_OPSET_OF_ONNXRUNTIME:
            return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return "reference", ReferenceEvaluator(model).run(None, feeds)
    except Exception:
        return None


def main(folder, rounds="30", seed="0"):
    onnxruntime.set_default_logger_severity(4)
    random.seed(int(seed))
    np.random.seed(int(seed))
    corpus = Corpus(folder)
    for op, maker in MAKERS.items():
        written = 0
        for _ in range(int(rounds)):
            draw = Draw(op)
            model, feeds = model_of(draw, *maker(draw))
            if answer := answer_to(model, feeds):
                tolerance = 1e-2 if draw.dtype == np.float16 else 1e-4
                name = f"{op}_{draw.opset}_{draw.dtype}_{written}"
                corpus.add(name, model, feeds.values(), answer[1], group=answer[0], rtol=tolerance, atol=tolerance)
                written += 1
        if written < int(rounds) / 2:
            print(f"Only {written} of {rounds} cases of {op} have an answer.")
    corpus.finish()


if __name__ == "__main__":
    main(*sys.argv[1:])
