"""Fails if main.cpp leaves a public declaration unused, or an op lacks its method.

It needs libclang's bindings: Debian's python3-clang.
"""

import unittest
from collections import defaultdict
from pathlib import Path

from clang.cindex import AccessSpecifier, CursorKind, Diagnostic, Index

ROOT = Path(__file__).resolve().parents[2]
FLAGS = ["-std=c++20", f"-I{ROOT}", f"-I{ROOT}/include", "-isystem/usr/include/eigen3"]
FLAGS += ["-DHAS_IMAGE", "-DHAS_LINALG", "-DHAS_ONNX", "-DHAS_TEXT", "-DHAS_EIGEN"]

TYPES = {
    CursorKind.CLASS_DECL,
    CursorKind.STRUCT_DECL,
    CursorKind.CLASS_TEMPLATE,
    CursorKind.CLASS_TEMPLATE_PARTIAL_SPECIALIZATION,
    CursorKind.ENUM_DECL,
}
NAMELESS = {
    CursorKind.CXX_ACCESS_SPEC_DECL,
    CursorKind.DESTRUCTOR,
    CursorKind.PARM_DECL,
    CursorKind.STATIC_ASSERT,
    CursorKind.TEMPLATE_TYPE_PARAMETER,
    CursorKind.TEMPLATE_NON_TYPE_PARAMETER,
    CursorKind.USING_DECLARATION,
}
# Concepts, variable templates and alias templates: libclang does not follow references to these, so their names count.
BY_NAME = {"UNEXPOSED_DECL", "CONCEPT_DECL", "TYPE_ALIAS_TEMPLATE_DECL"}


def words(cursor):
    return [token.spelling for token in cursor.get_tokens()]


def key(cursor):
    """Equal for all declarations of one thing, and for a template and its instances."""
    location = cursor.canonical.location
    # A row of methods.inc may declare both `name` and `name_`.
    return str(location.file), location.offset, cursor.spelling.endswith("_")


def has_name_of_its_own(cursor):
    is_deduction_guide = cursor.spelling.startswith("<deduction guide")
    return cursor.kind.is_declaration() and cursor.kind not in NAMELESS and not is_deduction_guide


def is_boilerplate(cursor):
    """Whether it is deleted, or a copy or move that the compiler writes. Other tests check those."""
    # libclang does not say that a template is deleted. Selection has no other templates.
    is_refused = cursor.kind == CursorKind.FUNCTION_TEMPLATE and cursor.semantic_parent.spelling == "Selection"
    # These constructors only complain that a module has no scope.
    is_refused |= cursor.kind == CursorKind.FUNCTION_TEMPLATE and "Number" in words(cursor)[:5]
    if is_refused or cursor.availability.name == "NOT_AVAILABLE":
        return True
    is_copy = cursor.kind == CursorKind.CONSTRUCTOR or cursor.spelling == "operator="
    return is_copy and cursor.is_default_method() and any(cursor.get_arguments())


def public_declarations(scope):
    for cursor in scope.get_children():
        if cursor.kind == CursorKind.NAMESPACE:
            if cursor.spelling != "detail":
                yield from public_declarations(cursor)
        elif cursor.access_specifier == AccessSpecifier.PRIVATE:
            continue
        elif cursor.kind == CursorKind.FRIEND_DECL:
            yield from public_declarations(cursor)
        elif cursor.kind in TYPES:
            if cursor.is_definition():
                if cursor.kind != CursorKind.CLASS_TEMPLATE_PARTIAL_SPECIALIZATION:
                    yield cursor
                yield from public_declarations(cursor)
        elif has_name_of_its_own(cursor) and not is_boilerplate(cursor):
            yield cursor


def count_defaults(function):
    """How many arguments a program may give or leave out. No program gives one of a type from `detail`."""
    parameters = [child for child in function.get_children() if child.kind == CursorKind.PARM_DECL]
    if function.location.file.name.endswith(".inc"):  # libclang has no tokens for what a macro declares.
        return sum(any(part.kind.is_expression() for part in child.get_children()) for child in parameters)
    return sum("=" in parameter and parameter[0] != "detail" for parameter in map(words, parameters))


def unused(source):
    """What namespace `wick` declares and namespace `api` does not use, as "file:line: name" with any remark."""
    unit = Index.create().parse("uses.cpp", FLAGS, [("uses.cpp", source)])
    errors = [str(diagnostic) for diagnostic in unit.diagnostics if diagnostic.severity >= Diagnostic.Error]
    assert not errors, "\n".join(errors)
    namespaces = defaultdict(list)
    for cursor in unit.cursor.get_children():
        if cursor.kind == CursorKind.NAMESPACE:
            namespaces[cursor.spelling].append(cursor)

    spelled, referenced, defaults_taken = set(), set(), defaultdict(set)
    for namespace in namespaces["api"]:
        spelled.update(words(namespace))
        for cursor in namespace.walk_preorder():
            if cursor.kind.is_declaration() or (target := cursor.referenced) is None:
                continue
            referenced.add(key(target))
            if cursor.kind == CursorKind.CALL_EXPR:
                # An argument that the call left to its default has no place in the source.
                defaults_taken[key(target)].add(sum(a.extent.start.file is None for a in cursor.get_arguments()))

    problems = []
    for namespace in namespaces["wick"]:
        for cursor in public_declarations(namespace):
            where = f"{cursor.location.file}:{cursor.location.line}: {cursor.spelling}"
            if not (cursor.spelling in spelled if cursor.kind.name in BY_NAME else key(cursor) in referenced):
                problems.append(where)
            elif defaults := count_defaults(cursor):
                if 0 not in defaults_taken[key(cursor)]:
                    problems.append(f"{where} is never given all its arguments")
                if defaults not in defaults_taken[key(cursor)]:
                    problems.append(f"{where} is never left all its defaults")
    return problems


# The ops that take a tensor first, but are no methods in libtorch. A new op goes either here or into methods.inc.
NO_METHOD = """
    adaptive_avg_pool2d adaptive_max_pool2d add_layer_norm affine_grid as_quantized avg_pool1d avg_pool2d batch_norm
    batched_nms binary_cross_entropy binary_cross_entropy_with_logits bucketize cdist col2im conv1d conv2d conv3d
    conv_transpose1d conv_transpose2d cosine_similarity cross_entropy ctc_loss dequantize_ dropout dropout2d elu
    embedding gelu glu grid_sample group_norm gru hardsigmoid hardswish hardtanh huber_loss im2col instance_norm
    interpolate kl_div l1_loss layer_norm leaky_relu linear logsigmoid lstm max_pool1d max_pool2d
    max_pool2d_with_indices max_pool3d max_unpool2d mish mse_loss nll_loss nms normalize one_hot pad pixel_shuffle
    pixel_unshuffle quantize quantize_ reduce_max reduce_mean reduce_min reduce_sum relu6 rms_norm roi_align
    scaled_dot_product_attention searchsorted selu silu smooth_l1_loss softplus to_channels_last unique
"""
METHOD_NAMES = {"stddev": "std", "vector_norm": "norm"}


def ops_without_a_method(source):
    """The functions in include/wick/ops that take a tensor first, and have no method in `Tensor`."""
    unit = Index.create().parse("ops.cpp", FLAGS, [("ops.cpp", source)])
    ops, methods = set(), set()
    for namespace in unit.cursor.get_children():
        for cursor in namespace.get_children() if namespace.spelling == "wick" else []:
            if cursor.kind == CursorKind.CLASS_DECL and cursor.spelling == "Tensor":
                methods.update(member.spelling for member in cursor.get_children() if not is_boilerplate(member))
            elif cursor.kind == CursorKind.FUNCTION_DECL and "wick/ops/" in cursor.location.file.name:
                first = next(cursor.get_arguments(), None)
                if first and first.type.spelling in ("const wick::Tensor &", "const wick::Operand &"):
                    ops.add(cursor.spelling)
    return {op for op in ops if not op.startswith("operator") and METHOD_NAMES.get(op, op) not in methods}


SAMPLE = """
namespace wick {
namespace detail { void hidden(); }
void overloaded(int);
void overloaded(double);
void short_only(int = 0);
void long_only(int = 0);
enum class Kind { used, spare };
struct Fields { int given, left; };
struct Spare {};
template <class T> struct Box { void open() const; void shut() const; private: void secret(); };
template <class T> concept Anything = true;
using Alias = int;
}
namespace api {
void use(wick::Box<int> box) {
  wick::overloaded(1);
  wick::short_only();
  wick::long_only(1);
  const wick::Fields fields{.given = static_cast<int>(wick::Kind::used)};
  box.open();
}
}
"""


class Coverage(unittest.TestCase):
    def test_every_public_declaration_is_used(self):
        headers = sorted(path.relative_to(ROOT / "include") for path in (ROOT / "include").rglob("*.h"))
        source = "".join(f"#include <{header}>\n" for header in headers) + '#include "tests/api/main.cpp"\n'
        if problems := unused(source):
            self.fail("add a use of each of these to tests/api:\n" + "\n".join(problems))

    def test_every_op_that_libtorch_has_as_a_method_is_one(self):
        self.assertEqual(ops_without_a_method("#include <wick/ops.h>"), set(NO_METHOD.split()))

    def test_each_kind_of_unused_declaration_is_found(self):
        expected = [
            "5: overloaded",
            "6: short_only is never given all its arguments",
            "7: long_only is never left all its defaults",
            "8: spare",
            "9: left",
            "10: Spare",
            "11: shut",
            "12: Anything",
            "13: Alias",
        ]
        self.assertEqual(unused(SAMPLE), [f"uses.cpp:{problem}" for problem in expected])


if __name__ == "__main__":
    unittest.main()
