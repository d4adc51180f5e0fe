"""Writes small TFLite models, storing shapes as the converter does: 1 where the signature has -1."""

import flatbuffers
import numpy as np
import tflite


class ModelBuilder:
    def __init__(self):
        self.builder = flatbuffers.Builder()
        self.buffers, self.codes, self.graphs = [self._table("Buffer")], [], []
        self.tensors, self.operators = [], []

    def tensor(self, signature, dtype="float32", name="", value=None, scaling=None, **fields):
        """`scaling` is the scales, the zero points, and perhaps the axis that they go along."""
        if scaling:
            scales, zeros, axis = (*scaling, 0)[:3]
            lists = {"Scale": np.float32(scales), "ZeroPoint": np.int64(zeros)}
            vectors = {key: self.builder.CreateNumpyVector(one) for key, one in lists.items()}
            fields["Quantization"] = self._table("QuantizationParameters", QuantizedDimension=axis, **vectors)
        buffer = 0
        if value is not None:
            buffer = len(self.buffers)
            self.buffers.append(self._table("Buffer", Data=self.builder.CreateByteVector(value.tobytes())))
        fields |= {"Shape": [abs(size) for size in signature], "Name": name, "Buffer": buffer}
        if -1 in signature:
            fields["ShapeSignature"] = list(signature)
        self.tensors.append(self._table("Tensor", Type=getattr(tflite.TensorType, dtype.upper()), **fields))
        return len(self.tensors) - 1

    def weights(self, *shape, dtype="float32"):
        return self.tensor(shape, dtype, value=np.zeros(shape, dtype))

    def ints(self, values):
        return self.tensor(np.shape(values), "int32", value=np.array(values, "int32"))

    def sparsity(self, levels, blocked):
        """A level is the fields of a dense one, or the entries present in each row of a sparse one."""

        def sparse(rows):
            lists = {
                "Segments": np.cumsum([0, *map(len, rows)]).tolist(),
                "Indices": np.concatenate(rows).tolist(),
            }
            fields = {f"Array{key}": self._table("Int32Vector", Values=one) for key, one in lists.items()}
            return (
                fields | {f"Array{key}Type": 1 for key in lists} | {"Format": tflite.DimensionType.SPARSE_CSR}
            )

        tables = [
            self._table("DimensionMetadata", **one if isinstance(one, dict) else sparse(one))
            for one in levels
        ]
        order = list(range(len(levels)))
        return self._table(
            "SparsityParameters", TraversalOrder=order, BlockMap=blocked, DimMetadata=self._vector(tables)
        )

    def operator(
        self,
        kind,
        inputs,
        signature,
        options=None,
        *,
        dtype="float32",
        name="",
        more_outputs=(),
        scaling=None,
        **fields,
    ):
        """Add an operator, and return its first output."""
        number = getattr(tflite.BuiltinOperator, kind, tflite.BuiltinOperator.CUSTOM)
        code = {"BuiltinCode": number, "DeprecatedBuiltinCode": min(number, 127), "CustomCode": kind}
        code["Version"] = 2 if kind == "BROADCAST_TO" else 1  # LiteRT has no first version of it
        self.codes.append(self._table("OperatorCode", **code))
        output = self.tensor(signature, dtype, name, scaling=scaling)
        parts = {"OpcodeIndex": len(self.codes) - 1, "Inputs": inputs, "Outputs": [output, *more_outputs]}
        if options:
            parts["BuiltinOptionsType"] = getattr(tflite.BuiltinOptions, options)
            parts["BuiltinOptions"] = self._table(options, **fields)
        self.operators.append(self._table("Operator", **parts))
        return output

    def conv(self, inputs, signature, kind="CONV_2D", **fields):
        options = "Conv2DOptions" if kind == "CONV_2D" else "DepthwiseConv2DOptions"
        return self.operator(kind, inputs, signature, options, **{"StrideH": 1, "StrideW": 1} | fields)

    def end_graph(self, inputs, outputs):
        tables = {"Tensors": self._vector(self.tensors), "Operators": self._vector(self.operators)}
        self.graphs.append(self._table("SubGraph", Inputs=inputs, Outputs=outputs, **tables))
        self.tensors, self.operators = [], []

    def finish(self, inputs, outputs):
        self.end_graph(inputs, outputs)
        tables = {"OperatorCodes": self.codes, "Subgraphs": self.graphs, "Buffers": self.buffers}
        root = self._table("Model", Version=3, **{key: self._vector(items) for key, items in tables.items()})
        self.builder.Finish(root, b"TFL3")
        return bytes(self.builder.Output())

    def _table(self, table, **fields):
        for key, value in fields.items():
            if isinstance(value, str):
                fields[key] = self.builder.CreateString(value)
            elif isinstance(value, list):
                fields[key] = self.builder.CreateNumpyVector(np.array(value, "int32"))
        getattr(tflite, f"{table}Start")(self.builder)
        for key, value in fields.items():
            getattr(tflite, f"{table}Add{key}")(self.builder, value)
        return getattr(tflite, f"{table}End")(self.builder)

    def _vector(self, tables):
        self.builder.StartVector(4, len(tables), 4)
        for table in reversed(tables):
            self.builder.PrependUOffsetTRelative(table)
        return self.builder.EndVector()
